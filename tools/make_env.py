"""Build a conda environment from environment.yml without conda. `make env` runs this."""

import argparse
import asyncio
import re
import subprocess
import sys
from pathlib import Path

import yaml
from rattler import VirtualPackage, VirtualPackageOverrides, install, solve
from rattler.exceptions import SolverError

ROOT = Path(__file__).resolve().parent.parent


async def install_conda_packages(channels: list[str], specs: list[str], prefix: Path) -> None:
    machine = VirtualPackage.detect(VirtualPackageOverrides.from_env())
    records = await solve(channels, specs, virtual_packages=machine)
    await install(records, target_prefix=prefix, show_progress=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefix", type=Path)
    parser.add_argument("--build", choices=["cpu", "cuda"], default="cpu")
    args = parser.parse_args()
    prefix = args.prefix.resolve()

    text = (ROOT / "environment.yml").read_text(encoding="utf-8")
    if args.build == "cuda":
        text = re.sub(r"- .*# CUDA: ", "- ", text)
    environment = yaml.safe_load(text)
    *specs, pip = environment["dependencies"]
    print(f"Installing Detectron2 and PyTorch ({args.build}) into {prefix}", flush=True)
    try:
        asyncio.run(install_conda_packages(environment["channels"], specs, prefix))
    except SolverError as error:
        hint = "\nWithout an NVIDIA driver, set CONDA_OVERRIDE_CUDA=12.9." * (args.build != "cpu")
        sys.exit(f"conda-forge has no {args.build} build for this machine:\n{error}{hint}")
    command = [
        prefix / "bin/python",
        "-m",
        "pip",
        "install",
        "--quiet",
        "--root-user-action=ignore",
    ]
    if code := subprocess.run([*command, *pip["pip"], "--editable", ROOT]).returncode:
        sys.exit(code)
    # As conda would. Where Python cannot save bytecode itself, every start takes seconds longer.
    compiling = [prefix / "bin/python", "-m", "compileall", "-qq", "-j0", prefix / "lib"]
    subprocess.run(compiling, capture_output=True)


if __name__ == "__main__":
    main()
