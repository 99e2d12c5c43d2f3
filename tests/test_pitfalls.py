"""Which test guards against each reported fault, in the order of the list that lives beside the checkout."""

import re

import pytest

from tests.support.processes import ROOT
from tests.support.shared import SHARED, needs_shared

# For each section of that list, the start of a test's name for each line. None if it is not the library's concern.
GUARDS = {
    "Leaving the application unchanged": [
        "the_sdks_helpers_and_raw_responses",
        "a_request_is_neither_drained",
        "a_fault_of_ours_is_counted",
        "a_stream_left_early_ends_once",
        "an_interrupt_is_no_error",
    ],
    "Tokens and cost": [
        "a_recording_gives_its_expected_figures",
        "cache_reads_and_each_kind_of_write",
        "an_unknown_model_is_unpriced",
        "a_stream_without_usage_is_estimated",
        "only_model_spans_carry_usage",
        "a_back_end_that_both_send_to",
        "a_cached_answer_is_not_charged",
    ],
    "Context and concurrency": [
        "a_block_may_end_in_another_task",
        "parallel_runs_stay_apart",
        "a_tracer_provider_of_any_class",
        "a_run_joins_the_applications_trace_whatever",
        "back_ends_of_their_own",
    ],
    "Process life": [
        "no_call_waits_for_a_silent_endpoint",
        "each_process_reports_its_own_runs_once",
        "a_run_is_visible_while_it_goes_and_abandoned",
        "the_spool_is_bounded",
        "nothing_of_the_callers_is_kept",
        "the_only_connections_are",
        "the_oldest_versions",
    ],
    "Size and encoding": [
        "a_long_history_adds_no_attributes",
        "an_image_is_sent_once_and_no_batch",
        "an_attachment_is_kept_by_reference",
        "each_message_is_sent_once",
        "messages_that_differ_only_in_a_tool_call",
        "a_result_belongs_to_the_nearest",
        "text_is_stored_readable",
        "one_odd_record_loses_no_other",
        "a_loss_is_never_silent",
    ],
    "Privacy": [
        "with_content_off_a_marker_planted",
        "secrets_are_gone_before_anything",
        "ordinary_text_is_not_redacted",
        None,
    ],
    "Detection and control": [
        "retries_and_polling_that_make_progress",
        "a_text_agent_loops_only_if_its_input_repeats",
        "a_stop_names_its_limit",
        "eight_processes_overshoot",
        "an_unreachable_server_fails_open_or_closed",
    ],
}


@pytest.mark.parametrize("name", [name for names in GUARDS.values() for name in names if name])
def test_the_guard_exists(name):
    assert any(f"def test_{name}" in path.read_text("utf-8") for path in (ROOT / "tests").glob("*/test_*.py"))


@needs_shared
def test_no_line_of_the_list_is_left_out():
    sections = re.findall(r"^## (.+)\n((?:- .+\n)+)", (SHARED / "reference" / "pitfalls.md").read_text("utf-8"), re.M)
    lines = {title: text.count("\n") for title, text in sections if title in GUARDS}
    assert lines == {title: len(names) for title, names in GUARDS.items()}
