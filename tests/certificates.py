"""Certificates as the usual recipes make them, with no extension but the host's address."""

import subprocess

from tests.broker import require


def certificate(folder, name, signer=None, password=None):
    """The paths of a new certificate and its key. Without `signer`, the name of an earlier one, it is an authority."""
    require("openssl")
    command = f"req -new -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -subj /CN={name} -keyout {name}.key"
    command += f" -passout pass:{password}" if password else " -nodes"
    commands = [f"{command} -x509 -days 2 -out {name}.pem"]
    if signer:
        (folder / "host.ext").write_text("subjectAltName=IP:127.0.0.1\n")
        signing = f"x509 -req -in {name}.csr -CA {signer}.pem -CAkey {signer}.key -CAcreateserial -extfile host.ext"
        commands = [f"{command} -out {name}.csr", f"{signing} -days 2 -out {name}.pem"]
    for command in commands:
        subprocess.run(["openssl", *command.split()], cwd=folder, check=True, capture_output=True)
    return str(folder / f"{name}.pem"), str(folder / f"{name}.key")
