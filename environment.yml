# conda env create -f environment.yml && conda activate bayesgp
# Python comes from conda-forge. The rest comes through pip, as pyproject.toml lists it.
name: bayesgp
channels:
  - conda-forge
dependencies:
  - python=3.13
  - pip
  - pip:
      - -e .[dask,explore,jax,sklearn]
      - pytest
      - pytest-xdist
      - polars
      - openpyxl
      - graphviz
