"""Certificates for TLS tests."""

import subprocess
from pathlib import Path


def make_certificate(openssl: Path, stem: Path, name: str, signer: tuple[str, str] | None = None) -> tuple[str, str]:
    """The files of a certificate and its key. Without a signer, it is self-signed."""
    cert, key = f"{stem}.pem", f"{stem}.key"
    command = ["req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    command += ["-subj", f"/CN={stem.name}", "-addext", f"subjectAltName={name}", "-out", cert, "-keyout", key]
    # Python 3.13 refuses an authority without it.
    command += ["-addext", "keyUsage=digitalSignature,keyCertSign"]
    command += ["-CA", signer[0], "-CAkey", signer[1]] if signer else []
    subprocess.run([openssl, *command], check=True, capture_output=True)
    return cert, key
