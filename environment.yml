# `make env` builds .venv/ from this file. With conda: conda env create -f environment.yml
# For NVIDIA GPUs run `make env CUDA=1`; with conda, replace each cpu* below by cuda129*.
name: adamixer
channels:
  - conda-forge
dependencies:
  - python>=3.11,<3.13  # Detectron2's CPU build takes 3.12, its CUDA build 3.11
  - detectron2 0.6.* cpu*
  - pytorch 2.10.* cpu*
  - torchvision=0.25
  - fvcore=0.1.5.post20221221
  - omegaconf=2.3
  - pycocotools=2.0.11
  - numpy>=2.3,<2.6  # the newest NumPy and SciPy have no Python 3.11 build
  - scipy>=1.16,<1.19
  - pillow=12
  - matplotlib-base=3.10
  - tensorboard=2.20
  - libgl  # opencv-python needs these two, and a headless server lacks them
  - libglib
  - pip
  - pip:
      - opencv-python==4.14.0.94
      - timm==1.0.32
      - defusedxml==0.7.1
      - safetensors==0.8.0
      # For development
      - triton==3.6.0; sys_platform == "linux"
      - transformers==5.27.1
      - pytest==9.2.0
      - pytest-xdist==3.8.0
      - hypothesis==6.179.0
      - ruff==0.17.8
      - mypy==2.5.0
      - import-linter==2.18
