"""A Kubernetes API server and its etcd on loopback. It has no node, so it admits pods and runs none."""

import contextlib
import os
import secrets
import shutil
import subprocess
import time

from tests.support.broker import HOST, free_port, jar_folder
from tests.support.kafka import unavailable, wait_until

INSTALLED = jar_folder().with_name("kubernetes") / "bin"  # where .ci/run puts them


def program(name):
    found = shutil.which(name, path=f"{INSTALLED}{os.pathsep}{os.environ['PATH']}")
    return found or unavailable(f"`{name}` is not on PATH; .ci/run shows how to install it")


@contextlib.contextmanager
def api_server(folder):
    """Gives a function that runs kubectl on it. No configuration of the user's is read."""
    store, peers = (f"http://{HOST}:{free_port()}" for _ in range(2))
    port = free_port()
    token = secrets.token_hex()
    (folder / "tokens.csv").write_text(f"{token},test,test,system:masters\n")
    (folder / "kubeconfig").touch()
    subprocess.run([program("openssl"), "genrsa", "-out", folder / "accounts.key"], check=True, capture_output=True)
    etcd = [
        program("etcd"),
        f"--data-dir={folder}/etcd",
        f"--listen-client-urls={store}",
        f"--advertise-client-urls={store}",
        f"--listen-peer-urls={peers}",
    ]
    server = [
        program("kube-apiserver"),
        f"--etcd-servers={store}",
        f"--bind-address={HOST}",
        f"--advertise-address={HOST}",
        f"--secure-port={port}",
        f"--cert-dir={folder}",
        f"--token-auth-file={folder}/tokens.csv",
        f"--service-account-key-file={folder}/accounts.key",
        f"--service-account-signing-key-file={folder}/accounts.key",
        "--service-account-issuer=test",
        "--service-cluster-ip-range=10.0.0.0/24",
        "--endpoint-reconciler-type=none",
        "--disable-admission-plugins=ServiceAccount",  # no controller makes the default account
    ]
    client = [
        program("kubectl"),
        f"--kubeconfig={folder}/kubeconfig",
        f"--cache-dir={folder}/cache",
        f"--server=https://{HOST}:{port}",
        f"--certificate-authority={folder}/apiserver.crt",
        f"--token={token}",
        "--warnings-as-errors",
    ]

    def kubectl(*arguments, given=""):
        return subprocess.run([*client, *map(str, arguments)], input=given, capture_output=True, text=True)

    with contextlib.ExitStack() as stack, (log := folder / "servers.log").open("w") as output:
        processes = []
        for command in (etcd, server):
            processes.append(stack.enter_context(subprocess.Popen(command, stdout=output, stderr=output)))
            stack.callback(processes[-1].kill)

        def is_ready():
            assert all(process.poll() is None for process in processes), log.read_text()[-3000:]
            return kubectl("get", "--raw=/readyz").returncode == 0 or time.sleep(0.5)

        wait_until(is_ready, "the API server")
        yield kubectl
