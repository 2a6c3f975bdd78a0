"""What analysis leaves in a run's record."""

from pydantic import BaseModel


class Utilization(BaseModel):
    """Peaks are for one host, over all of the jobs; None where nothing was measured."""

    vcpus_peak: float | None = None
    memory_gib_peak: float | None = None
    disk_gib_peak: float | None = None
    recommended_instance_type: str | None = None
    recommended_volume_gib: int | None = None
