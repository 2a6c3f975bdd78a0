"""A run's winner becomes one version, approved or not."""

from dataclasses import replace
from itertools import takewhile
from pathlib import Path

from sweepyard.errors import RunFailed
from sweepyard.jobs.images import training_image
from sweepyard.registry import artifact
from sweepyard.registry.base import Registry, champion_of, group_key, group_of, open_registry
from sweepyard.registry.decision import Scores, decide, training_scores
from sweepyard.registry.evaluation import score
from sweepyard.registry.serving import Serving, plan_serving
from sweepyard.registry.version import ModelVersion
from sweepyard.runs.context import RunContext
from sweepyard.runs.paths import digest
from sweepyard.runs.record import Trial

#: How often a champion that another run has just made is evaluated, before asking a person.
ROUNDS = 3
_CLOCK_SKEW_S = 3600


def evaluate(run: RunContext) -> None:
    """Score the winner and the champion on the held-out data, if the pipeline has any."""
    if run.pipeline.registry.evaluate is None:
        return
    winner, registry = _winner(run), open_registry(run.target)
    if _registered(run, registry, winner) is None and _saved_a_model(run, winner):
        score(run, winner, champion_of(registry, group_of(run.pipeline)))


def register(run: RunContext, hold_reason: str | None = None) -> ModelVersion:
    """Register the winner, once however often this is called, and note it in the record.

    With a `hold_reason`, the version waits for a person whatever its score.
    """
    winner, registry = _winner(run), open_registry(run.target)
    model = _registered(run, registry, winner) or _promote(run, registry, winner, hold_reason)
    run.record.model = model
    run.save_header()
    return model


def _promote(
    run: RunContext, registry: Registry, winner: Trial, hold_reason: str | None
) -> ModelVersion:
    settings, group = run.pipeline.registry, group_of(run.pipeline)
    empty = not _saved_a_model(run, winner)
    if empty:
        nothing = f"trial {winner.number} saved no file in SM_MODEL_DIR, so the model is empty."
        run.warn(f"The winning {nothing} Make the script save its model there.")
        hold_reason = f"{hold_reason} Also, {nothing}" if hold_reason else nothing
    held_out = settings.evaluate is not None and not empty
    challenger = _package(run, winner, empty)
    rounds = 0
    while True:
        # Jobs take long, so they run outside the lock; inside it the champion is read again.
        rival = champion_of(registry, group) if held_out else None
        scores = score(run, winner, rival) if held_out else None
        rounds += 1
        with registry.lock(group, owner=_token(run, winner)):
            if model := _registered(run, registry, winner):
                return model
            champion = champion_of(registry, group)
            if scores and _number(champion) != _number(rival):
                if rounds < ROUNDS:
                    continue
                problem = "the champion kept changing while it was being evaluated"
                scores = replace(scores, champion=None, problem=problem)
            challenger.held_out_score = scores.challenger if scores else None
            scores = scores or training_scores(challenger, champion)
            return registry.add(_decided(run, challenger, champion, scores, hold_reason))


def _decided(
    run: RunContext,
    challenger: ModelVersion,
    champion: ModelVersion | None,
    scores: Scores,
    hold_reason: str | None,
) -> ModelVersion:
    approval, reason = decide(challenger, champion, scores, run.pipeline.registry, hold_reason)
    decision = {
        "approval": approval,
        "reason": reason,
        "champion_version": _number(champion),
        "champion_score": scores.champion,
        "created_at": run.target.clock.now(),
    }
    return challenger.model_copy(update=decision)


def _number(model: ModelVersion | None) -> int | None:
    return model.version if model else None


def _winner(run: RunContext) -> Trial:
    if run.record.best is None:
        raise RunFailed("No trial completed, so there is no model to register.")
    return run.record.best


def _token(run: RunContext, winner: Trial) -> str:
    return digest(f"{run.record.job_prefix}\n{winner.key}", 32)


def _registered(run: RunContext, registry: Registry, winner: Trial) -> ModelVersion | None:
    """The version that an earlier attempt made, whether or not it lived to note it."""
    since = run.record.created_at - _CLOCK_SKEW_S
    versions = registry.newest_first(group_of(run.pipeline))
    recent = takewhile(lambda model: (model.created_at or since) >= since, versions)
    return next((model for model in recent if model.token == _token(run, winner)), None)


def _saved_a_model(run: RunContext, winner: Trial) -> bool:
    try:
        if not winner.artifact_uri:
            raise artifact.BadArtifact("its job left no archive.")
        return artifact.holds_file(run.target, winner.artifact_uri)
    except artifact.BadArtifact as error:
        raise RunFailed(
            f"Trial {winner.number} won, but has no model to register: {error} "
            "The script must save its model in the folder that SM_MODEL_DIR names."
        ) from error


def _package(run: RunContext, winner: Trial, empty: bool) -> ModelVersion:
    """Everything about the version but its number and the decision."""
    pipeline, staged, region = run.pipeline, run.record.staged, run.target.site.region
    if staged is None:
        raise RunFailed("The run has no staged data or code; stage it before registering.")
    serving = plan_serving(pipeline, region)
    artifact_uri, environment = _deployable(run, winner, serving)
    if serving.family == "tensorflow" and not empty:
        _warn_if_not_saved_model(run, artifact_uri)
    fixed = {k: v for k, v in pipeline.training.hyperparameters.items() if k not in winner.params}
    return ModelVersion(
        group=group_of(pipeline),
        version=0,
        artifact_uri=artifact_uri,
        approval="PendingManualApproval",
        reason="",
        run_id=run.record.run_id,
        trial=winner.number,
        job_name=winner.job_name,
        token=_token(run, winner),
        params={**winner.params, **fixed},
        metric=pipeline.sweep.objective.metric,
        goal=pipeline.sweep.objective.goal,
        objective=winner.objective,
        data_versions={name: channel.version for name, channel in staged.channels.items()},
        held_out_version=staged.held_out.version if staged.held_out else None,
        code_version=staged.code.version if staged.code else None,
        training_image=training_image(pipeline.training, region),
        image=serving.image,
        environment=environment,
        content_types=serving.content_types,
    )


def _deployable(run: RunContext, winner: Trial, serving: Serving) -> tuple[str, dict[str, str]]:
    """The archive to deploy, and the variables with which its image finds the serving code."""
    target, staged, uri = run.target, run.record.staged, winner.artifact_uri or ""
    key = group_key(group_of(run.pipeline), f"{_token(run, winner)}/model.tar.gz")
    code = (staged.inference_code or staged.code) if staged and serving.script else None
    environment = serving.environment(code, target.site.region) if code else {}
    if code and serving.needs_repacking(code):
        artifact.repack(target, uri, code.uri, serving.added_files(code), key)
    elif uri.startswith("s3://"):
        return uri, environment
    else:  # a copy, so that clearing out old runs leaves the registry whole
        artifact.fetch(target, uri, Path(target.store.uri(key)))
    return target.store.uri(key), environment


def _warn_if_not_saved_model(run: RunContext, artifact_uri: str) -> None:
    if not artifact.holds_file(run.target, artifact_uri, "saved_model.pb"):
        run.warn(
            "The model has no saved_model.pb, so AWS's TensorFlow image could not serve it. "
            "Export a SavedModel to a numbered folder, such as SM_MODEL_DIR/1."
        )
