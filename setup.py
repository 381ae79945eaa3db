from setuptools import find_packages, setup

SOURCE = "projects/AdaMixer"

setup(
    name="adamixer",
    version="0.1.0",
    description="AdaMixer and two-pass DETR for Detectron2",
    license="Apache-2.0",
    python_requires=">=3.10",
    packages=[
        *find_packages(SOURCE),
        "adamixer.configs",
        *(f"adamixer.configs.{name}" for name in find_packages("configs")),
    ],
    package_dir={"adamixer": f"{SOURCE}/adamixer", "adamixer.configs": "configs"},
    # Detectron2 is needed too, but PyPI does not have it: importing adamixer says how to get it.
    install_requires=[
        "torch>=2.6",
        "torchvision",
        "fvcore",
        "omegaconf>=2.1",
        "pycocotools",
        "scipy",
        "opencv-python",
        "timm>=1.0",
        "huggingface_hub",
        "safetensors",
        "defusedxml",
        "tqdm",
        "tabulate",
        "pyyaml",
        "pillow>=10",
        "matplotlib",
        "tensorboard",
        "jinja2",
    ],
    extras_require={"export": ["onnx", "onnxruntime"]},
    package_data={"": ["*.html", "*.css"]},
    entry_points={"console_scripts": ["adamixer = adamixer.cli:main"]},
)
