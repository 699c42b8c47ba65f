"""A product of Householder reflections that torch can differentiate."""

import torch
from torch import Tensor


def first_columns(vectors: Tensor, count: int) -> Tensor:
    """The first columns of H_1 ... H_F, where H_i reflects along row i of `vectors`.

    In compact WY form the product is I - V' T V, and T's inverse is the upper triangle of V V'
    with its diagonal halved. That takes three matrix products in place of F steps.
    """
    gram = vectors @ vectors.T
    squares = gram.diagonal()
    halves = torch.where(squares == 0, 1, squares / 2)  # a zero vector reflects nothing
    inverse = gram.triu(1) + torch.diag(halves)
    mixed: Tensor = torch.linalg.solve_triangular(inverse, vectors[:, :count], upper=True)
    identity = torch.eye(vectors.shape[1], count, dtype=vectors.dtype, device=vectors.device)
    return identity - vectors.T @ mixed
