"""A registered model."""

from typing import Literal

from pydantic import BaseModel

Approval = Literal["Approved", "PendingManualApproval", "Rejected"]


class ModelVersion(BaseModel):
    group: str
    version: int
    artifact_uri: str
    approval: Approval
    reason: str
