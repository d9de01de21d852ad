"""The Kubernetes operator: a Deployment and a status for each pool, and a verdict for each OOM.

Imports point down this list, which import-linter checks.

loop        What keeps running. Start reading at `controller`: each pool has one, and `handlers` wakes it for each
            watch event. Controllers run only in the replica that wins the `election`.
kube        Requests to the API server. All of them go through `api`.
databases   Reads the pools' databases, with one connection for each database. The operator trusts none of them.
rules       Pure functions, of four kinds:
                What to create: `deployment` and `budget`.
                How many pods: `need` for this moment, and `autoscaling` over time.
                Why a pod died, and whether to replace it: `deaths`.
                What to report: `status` and its `conditions`.
readings    What a database last said about a pool.
pool        The QueueWorker resource.
"""
