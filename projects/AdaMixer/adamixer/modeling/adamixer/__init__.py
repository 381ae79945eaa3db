"""AdaMixer (Gao et al., CVPR 2022). Equation numbers are the paper's."""
