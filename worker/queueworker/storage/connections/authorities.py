"""Makes `sslrootcert=system` mean this system's authorities.

The OpenSSL inside psycopg's wheel looks for them where its build machine had them, and finds none.
"""

import os
import ssl
from pathlib import Path

# Tried when Python's own OpenSSL has no bundle either. In order: Debian, Ubuntu and Alpine; Red Hat; SUSE; macOS.
_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
)


def system_authorities(given: dict[str, str]) -> dict[str, str]:
    """The parameters that have to replace the given ones, if any."""
    if given.get("sslrootcert", os.environ.get("PGSSLROOTCERT")) != "system":
        return {}
    # With `system`, libpq refuses a weaker mode, because anybody can get a public certificate. Let it refuse.
    if given.get("sslmode", os.environ.get("PGSSLMODE", "verify-full")) != "verify-full":
        return {}
    if os.environ.keys() & {"SSL_CERT_FILE", "SSL_CERT_DIR"}:  # every OpenSSL heeds these
        return {}
    bundles = filter(None, (ssl.get_default_verify_paths().cafile, *_BUNDLES))
    bundle = next((each for each in bundles if Path(each).is_file()), None)
    return {"sslrootcert": bundle, "sslmode": "verify-full"} if bundle else {}
