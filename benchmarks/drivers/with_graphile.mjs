// graphile-worker, tuned as its performance guide says. The command line is that of common.py.
import { openSync, readFileSync, readSync, writeFileSync, writeSync } from "node:fs";
import { createRequire } from "node:module";
import { setTimeout as sleep } from "node:timers/promises";

const require = createRequire(`${process.env.BENCH_NODE_PREFIX}/`);
const { Logger, makeWorkerUtils, run } = require("graphile-worker");

const [action, argument] = process.argv.slice(2);
const options = { connectionString: process.env.BENCH_DSN, logger: new Logger(() => () => {}) };
const offset = Number(process.hrtime.bigint()) / 1e9 - performance.now() / 1e3;
const now = () => offset + performance.now() / 1e3; // the clock of Python's time.monotonic()

const TUNING = {
  drain: { concurrentJobs: 24, maxPoolSize: 25, localQueue: { size: 500 }, completeJobBatchDelay: 0, failJobBatchDelay: 0 },
  pickup: { concurrentJobs: 2 },
};
TUNING.flow = { ...TUNING.drain, concurrentJobs: 128 }; // in each of two processes

const file = (name) => `${process.env.BENCH_LEDGER}/${name}`;
const sharedRuns = openSync(file("runs"), "r+");

if (action === "work") {
  // Node cannot map a file, so its part of the ledger is added when it is stopped.
  const runs = new Uint8Array(readFileSync(file("runs")).length);
  const started = new Float64Array(runs.length);
  process.on("SIGTERM", () => {
    const before = new Float64Array(new Uint8Array(readFileSync(file("started"))).buffer);
    writeFileSync(file("started"), before.map((time, i) => time || started[i]), { flag: "r+" });
    writeFileSync(file("runs"), readFileSync(file("runs")).map((count, i) => count + runs[i]), { flag: "r+" });
    process.exit(0);
  });
  const noop = ({ i }) => {
    runs[i] += 1;
    started[i] = now();
  };
  // The producer has to see these starts at once.
  const once = new Uint8Array([1]);
  const flow = async ({ i }) => {
    writeSync(sharedRuns, once, 0, 1, i);
    started[i] = now();
    await sleep(1);
  };
  await run({ ...options, noHandleSignals: true, taskList: { noop, flow }, crontab: "", preset: { worker: TUNING[argument] } });
} else if (action === "flow") {
  const utils = await makeWorkerUtils(options);
  const latest = Buffer.alloc(8000);
  const waiting = (sent) =>
    latest.subarray(0, readSync(sharedRuns, latest, 0, Math.min(sent, 8000), Math.max(0, sent - 8000))).reduce((n, run) => n + !run, 0);
  const padding = "x".repeat(236);
  for (let first = 0; first < Number(argument); first += 128) {
    while (waiting(first) >= 4000) await sleep(5);
    const length = Math.min(128, Number(argument) - first);
    await utils.addJobs(Array.from({ length }, (_, n) => ({ identifier: "flow", payload: { i: first + n, padding } })));
  }
  await utils.release();
} else {
  const utils = await makeWorkerUtils(options);
  await utils.migrate();
  const count = Number(argument ?? 0);
  const step = action === "bulk" ? 1000 : 1;
  const sent = [0];
  let began;
  for (let i = 0; i < count; i += step) {
    if (i === step) began = now();
    if (action === "trickle" && i) {
      await sleep(10 + 20 * Math.random());
      sent.push(now());
    }
    if (step === 1) await utils.addJob("noop", { i });
    else await utils.addJobs(Array.from({ length: step }, (_, n) => ({ identifier: "noop", payload: { i: i + n } })));
  }
  console.log(JSON.stringify({ rate: (count - step) / (now() - began), sent }));
  await utils.release();
}
