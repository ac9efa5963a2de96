"""Runs thaw's jobs from Python, here or on a server.

from thaw_client import Client

with Client() as thaw:
    job = thaw.free_energy(particles="particles.star", models="nodes/*.mrc")
    profile = job.wait().table("profile.csv")
"""

from thaw_client.client import Client
from thaw_client.errors import (
    AccessError,
    CancelledError,
    InputError,
    LimitError,
    ThawError,
    ThawWarning,
    UnavailableError,
)
from thaw_client.job import Job, Stage, Status
from thaw_client.result import Estimate, Result

__all__ = [
    "AccessError",
    "CancelledError",
    "Client",
    "Estimate",
    "InputError",
    "Job",
    "LimitError",
    "Result",
    "Stage",
    "Status",
    "ThawError",
    "ThawWarning",
    "UnavailableError",
]
