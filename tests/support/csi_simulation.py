"""Simulated CSI, and offline inference on it."""

import numpy as np

from fewfix.models.encoders.registry import get_encoder_class
from fewfix.models.inference.offline_pipeline import locate_messages
from fewfix.models.inference.site_model import SiteModel
from fewfix.schemas.csi import Csi
from fewfix.schemas.frames import Frame, Shot
from tests.support.simulation import START_TIME


def simulate_channel(number, packets=30, link_count=2, seed=0):
    """Return [packets, links, 24] dB: six-ray fading that is determined by `number`, plus noise from `seed`."""
    rays = np.random.default_rng(number).normal(size=(link_count, 6, 2)) @ [1, 1j]
    noise = np.random.default_rng([number, seed]).normal(0, 0.3, (packets, link_count, 24))
    return 20 * np.log10(abs(np.fft.fft(rays, 24))) + noise


def create_csi_shot(number, place=None, link_count=2, **fields):
    """Return a shot of channel `number` at x = `place`, which defaults to `number`."""
    place = number if place is None else place
    fields = {"label": f"p{place}", "x": place, "y": 0} | fields
    return Shot(csi=Csi.of(simulate_channel(number, link_count=link_count), "db"), **fields)


def create_csi_frame(amplitude, second=0.0, device="cart", **fields):
    return Frame(device=device, ts=START_TIME + second, csi=Csi.of(amplitude, "db"), **fields)


def build_csi_model(shots):
    return SiteModel.train_on_shots(shots[0].site, get_encoder_class("auto", "csi"), shots)


def locate_csi_frames(model, frames):
    return list(locate_messages(model, frames))
