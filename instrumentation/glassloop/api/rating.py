from glassloop import startup
from glassloop.api.runs import Run
from glassloop.core.faults import contained, lose
from glassloop.core.ratings import feedback_record, is_positive


def feedback(run: Run | str, rating: bool | int | str, reason: str = "", *, user: object = "") -> None:
    """Give a run a thumb: True or "up", False or "down". A user's later one replaces their earlier one.

    It returns at once, and works in any process, also one that is not watched.
    """
    run_id = run.id if isinstance(run, Run) else str(run).strip().lower()
    if not startup.allow_export():
        return
    with contained("recording feedback"):
        from glassloop.watcher import current_pipeline

        pipeline, positive = current_pipeline(), is_positive(rating)
        if positive is None or not run_id:
            lose("bad_feedback", 'feedback needs a run\'s id, and "up" or "down"; this one is left out')
            return
        said = pipeline.redactor.text(str(reason or "")[:20_000]) if pipeline.keeps_content else ""
        pipeline.record(feedback_record(run_id, positive, said, pipeline.redactor.name(str(user or ""))))
