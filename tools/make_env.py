"""Build a conda environment from environment.yml without conda. `make env` runs this."""

import argparse
import asyncio
import subprocess
import sys
from pathlib import Path

import yaml
from rattler import VirtualPackage, install, solve
from rattler.exceptions import SolverError

ROOT = Path(__file__).resolve().parent.parent


async def install_conda_packages(channels: list[str], specs: list[str], prefix: Path) -> None:
    records = await solve(channels, specs, virtual_packages=VirtualPackage.detect())
    await install(records, target_prefix=prefix, show_progress=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefix", type=Path)
    parser.add_argument("--build", choices=["cpu", "cuda129"], default="cpu")
    args = parser.parse_args()
    prefix = args.prefix.resolve()

    environment = yaml.safe_load((ROOT / "environment.yml").read_text(encoding="utf-8"))
    *conda, pip = environment["dependencies"]
    specs = [spec.replace(" cpu*", f" {args.build}*") for spec in conda]
    print(f"Installing Detectron2 and PyTorch ({args.build}) into {prefix}", flush=True)
    try:
        asyncio.run(install_conda_packages(environment["channels"], specs, prefix))
    except SolverError as error:
        sys.exit(f"conda-forge has no {args.build} build for this machine:\n{error}")
    command = [
        prefix / "bin/python",
        "-m",
        "pip",
        "install",
        "--quiet",
        "--root-user-action=ignore",
    ]
    sys.exit(subprocess.run([*command, *pip["pip"], "--editable", ROOT]).returncode)


if __name__ == "__main__":
    main()
