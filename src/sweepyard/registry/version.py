"""A registered model."""

from typing import Any, Literal

from pydantic import BaseModel

Approval = Literal["Approved", "PendingManualApproval", "Rejected"]


class ModelVersion(BaseModel):
    """After `reason`, the fields are empty for a package that another tool registered."""

    group: str
    version: int
    artifact_uri: str
    approval: Approval
    reason: str
    created_at: float | None = None
    arn: str | None = None  # of the model package, on AWS
    run_id: str | None = None
    trial: int | None = None
    job_name: str | None = None
    token: str | None = None  # the same for every attempt to register one winner of one run
    params: dict[str, Any] = {}  # the fixed hyperparameters too
    metric: str | None = None
    goal: str | None = None
    objective: float | None = None  # in training
    held_out_score: float | None = None
    champion_version: int | None = None  # at the time
    champion_score: float | None = None  # what it had to beat
    data_versions: dict[str, str] = {}  # by channel
    held_out_version: str | None = None
    code_version: str | None = None
    training_image: str | None = None
    image: str | None = None  # serves the model
    environment: dict[str, str] = {}  # for that image
    content_types: list[str] = []
