"""Randomized sites for meta-training (domain randomization): every physical parameter is drawn from a wide range."""

from .site import generate_random_sites

__all__ = ["generate_random_sites"]
