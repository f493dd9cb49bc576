"""What can be checked of deploy/kuberay with no Kubernetes running."""

import tomllib
from pathlib import Path

import kubernetes_validate
import yaml

from streamreg.cluster.settings import ClusterSettings
from streamreg.job.options import ALL_GROUPS, Options

FOLDER = Path(__file__).resolve().parents[2] / "deploy" / "kuberay"
DRIVER, RAY = (
    {one["kind"]: one for one in yaml.safe_load_all((FOLDER / name).read_text())}
    for name in ("driver.yaml", "cluster.yaml")
)


def test_the_manifests_and_rays_pods_fit_the_kubernetes_schema():
    cluster = RAY["RayCluster"]["spec"]
    groups = [cluster["headGroupSpec"], *cluster["workerGroupSpecs"]]
    pods = [{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "ray"}, **group["template"]} for group in groups]
    for manifest in (*DRIVER.values(), RAY["ConfigMap"], *pods):
        kubernetes_validate.validate(manifest, "1.36", strict=True)


def test_the_job_names_the_cluster_and_fits_it_with_a_pod_lost():
    job = tomllib.loads(DRIVER["ConfigMap"]["data"]["job.toml"])
    settings = Options(ALL_GROUPS, {k.replace("-", "_"): v for k, v in job.items() if k != "source"})[ClusterSettings]
    [group] = RAY["RayCluster"]["spec"]["workerGroupSpecs"]
    assert settings.ray == f"{RAY['RayCluster']['metadata']['name']}-head-svc:6379"
    assert settings.workers <= (group["replicas"] - 1) * int(group["rayStartParams"]["num-cpus"])
