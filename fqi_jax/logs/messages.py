"""For each diagnostic's code: its outcome, what was found, and the remedy.

A part in square brackets is said only if its fields are given, and otherwise what follows its bar.
`place` and `quote` come from single rows, so they must stand in such a part. A diagnostic whose
figures call it `minor` is only a warning.
"""

import enum


class Outcome(enum.StrEnum):
    CORRECTED = "corrected"  # the result allows for it
    REFUSED = "refused"  # nothing is fitted or estimated
    WITHHELD = "withheld"  # the verdict is "cannot tell"
    WARNING = "warning"  # it cannot make a verdict wrong
    ACCEPTED = "accepted"  # the user vouches that it is harmless


CORRECTED, REFUSED, WITHHELD, WARNING, ACCEPTED = Outcome

ON_IDS = "give `ids='shared'` if episodes go on in another file, or else `ids='per-file'`"
_COPIES = "Copies count as fresh evidence, so intervals are too narrow"
_STATES = "{count:,} of [the log's {logged:,}|{rows:,}] states[, first at {place},] "
_HISTORY = "so the state may leave something out, such as the episode's history"

# fmt: off
MESSAGES: dict[str, tuple[Outcome, str, str]] = {
    # Files
    "file-left-out": (WITHHELD, "[{place}|a file] is left out", "name it, if it is a log"),
    "several-sheets": (WITHHELD, "[{place}|the workbook] has {count} sheets, and only "
        "[{quote}|the first] is read", "choose with `sheet`"),
    "sheet-blanks": (WITHHELD, "[{place}: ]column {column!r} has blanks, and in this format errors "
        "and merged cells may look blank too", "if it has those, save it as .xlsx"),
    # Cells
    "numbers-and-words": (WARNING, "column {column!r} has numbers and words: [{quote}|a word] is "
        "taken as an action", ""),
    "missing-as-label": (WITHHELD, "column {column!r} has [{quote}|a word for a blank], which is "
        "taken as a label, not as a missing value", ""),
    "spellings": (WARNING, "column {column!r} has [both {quote}|two spellings of a label], which "
        "are kept apart", ""),
    "rounded-numbers": (WARNING, "column {column!r} has only numbers [like {quote}|of six digits]",
        "if they are ids, export them as text, since a spreadsheet has rounded them"),
    "many-amounts": (WARNING, "column {column!r} looks continuous, with {count:,} different "
        "numbers. Each is an action of its own, unrelated to its neighbours",
        "[if the {numbers} are doses or prices, add `amounts`|round them to fewer]"),
    "total-row": (REFUSED, "[{place}|the last row] has an action of its own, and looks like a "
        "total", "if it is one, remove it"),
    "barred-actions": (CORRECTED, "column {column!r} does not allow the action that was taken in "
        "{count:,} of {rows:,} rows[, first at {place}]. They stay as evidence, and the policy "
        "keeps to what is allowed", ""),
    # Episodes
    "ids-resume": (WITHHELD, "column {column!r} has ids whose steps resume after a long gap in "
        "another file[, as in {place}]. They are joined", ON_IDS),
    "ids-restart": (WITHHELD, "column {column!r} has ids that come back in another file"
        "[, as in {place}], and start new episodes", ON_IDS),
    "id-returns": (WITHHELD, "column {column!r} returns to an earlier id[ in {place}], and those "
        "rows are joined into one episode", "if that is right, name the `step`; if not, use new "
        "ids"),
    "rows-after-end": (WITHHELD, "column {column!r} has {count:,} rows after the end of their "
        "episode[, first in {place}]. Some have an outcome, so they count as new episodes",
        "if they are padding, remove them"),
    "skipped-step": (WITHHELD, "column {column!r} skips a step[ before {place}]; the rows are "
        "joined as they are", "add the missing rows, or name the `duration` or `next_state`"),
    "late-start": (WITHHELD, "column {column!r} starts late in {count:,} episodes, yet `horizon` "
        "counts from their first rows", "if they have fewer steps left, put {column!r} in the "
        "state instead"),
    "no-next-state": (CORRECTED, "{count:,} of {rows:,} decisions are left out for want of a next "
        "state[, and {endings:,} endings beside them, or episodes would seem to end too often]",
        "to use them, add `next_state`, or close each episode with its final observation"),
    "closing-row": (CORRECTED, "column {column!r} has amounts in {count:,} closing rows with no "
        "action[, first at {place}]. Each counts towards its episode's last decision", ""),
    "closing-repeat": (WITHHELD, "in column {column!r}, each closing row with no action repeats "
        "the amount before it[, first at {place}], and is ignored",
        "clear those cells, or add them to the last decisions"),
    "no-outcome": (CORRECTED, "column {column!r} is blank throughout {count:,} of {episodes:,} "
        "episodes[, first at {place}]. Each is cut off before its last decision", ""),
    "early-outcome": (WITHHELD, "in {count:,} of {episodes:,} episodes, column {column!r} has no "
        "result in the row that ends it[, first at {place}], so those who left may differ from "
        "those who stayed", "fill in the results, or remove what follows the last one"),
    "dropout": (WITHHELD, "{action!r} loses {share:.0%} of its results, where its states would "
        "explain {expected:.0%}, so those that remain may not be typical",
        "find the results, or add to `state` what made them go missing"),
    "weights": (CORRECTED, "the weights in {column!r} are taken as a survey's, whose scale means "
        "nothing", "if each counts rows that were observed, add `weight_kind='counts'`"),
    "blank-rewards": (CORRECTED, "column {column!r} is blank in {count:,} of {rows:,} rows. They "
        "are taken to have fared as others with their state and action did",
        "if a blank means 0, fill it in"),
    # Vector environments
    "turns": (CORRECTED, "{count:,} environments take turns, row by row", ""),
    "reset-rows": (CORRECTED, "the {count:,} rows after an ending[, first at {place},] only reset "
        "the environment, and are no decisions", ""),
    "reset-observation": (CORRECTED, "the next state of {count:,} time-outs[, first at {place},] "
        "is the next episode's first, so they are left out",
        "to use them, log the final observation"),
    # Time
    "cut-off": (CORRECTED, "{count:,} episodes are still running when the log ends, so they are "
        "cut off there", "if they did end, name `terminal` or `horizon`"),
    "unnamed-time": (WITHHELD, "[{running:,} episodes are still running at the last of|the "
        "actions or their effects go with] the dates in {column!r}, but it is not clear that this "
        "is the calendar",
        "name the column of when each decision was made as `time`"),
    "guessed-dates": (WITHHELD, "day and month could be either way round in column {column!r}. The "
        "log is taken to end on {last}", "if it does not, give `date_format`"),
    "shares": (CORRECTED, "the mix of actions changes with {column!r}, so the figures adjust for "
        "{count} groups of like times", ""),
    "last-stage": (WITHHELD, "{count:,} episodes last until the log ends. They are taken to have "
        "ended, since {column!r} may mark their last stage", "if they did end, name `horizon` or "
        "`terminal`; if they go on, leave {column!r} out of `state`"),
    "periods": (CORRECTED, "rows of one {column!r} tend to share their action, so the periods "
        "are taken as clusters", ""),
    "drift": (WITHHELD, "the gain over the whole log does not hold since {time}, where it is "
        "{gain:.3g}", "fit and judge on recent rows, or favour them with `half_life`"),
    "late-outcomes": (WITHHELD, "up to {time} the policy is clearly worse, by {gain:.3g}. Later "
        "rows may only lack outcomes that have not come yet",
        "give the time that an outcome takes as `wait`"),
    # Logs that mislead
    "copied-file": (WITHHELD, "[{place} holds the same rows as {quote}|two files hold the same "
        "rows]. " + _COPIES, "leave one out"),
    "copies": (WITHHELD, "{count:,} of {episodes:,} {unit} repeat another exactly, more than "
        "chance explains[: {place} repeats {quote}]. " + _COPIES,
        "remove them, unless they were each observed"),
    "state-leak": (REFUSED, "`state` gives away the row's own {role}, {column!r}, in {columns}, so "
        "the log cannot show what another action would have done",
        "keep only what was known before the decision, such as the previous row's value"),
    "propensity": (REFUSED, "`propensity` column {column!r} is not the chance of the action taken "
        "({flaw})", "[if it is the chance of {action!r} in every row, give 1 minus it in the "
        "others|give each row the chance that its own action had, or leave it out]"),
    "clusters": (CORRECTED, "the action hardly varies within each of the {count:,} groups of "
        "column {column!r}, so they are taken as the `cluster`",
        "if it was not set for whole groups, add `accept='clusters'`"),
    "outliers": (REFUSED, "{column!r} is [{quote}|extreme in a few rows]. That outweighs the rest "
        "of the log", "correct it, or leave the cell blank if it is a code for a missing value"),
    # The fit
    "id-column": (CORRECTED, "column {column!r} looks like an id, as its labels hardly recur",
        "it is ignored"),
    "rare-labels": (CORRECTED, "column {column!r} has labels that fewer than five episodes have. "
        "A policy would show those, so they are taken as one", "`model='tabular'` keeps them"),
    "hidden-horizon": (WARNING, "episodes end after {steps:,} decisions, but no state column tells "
        "the time", "add `horizon={steps}`[, or `max_steps={limit}` if that is a time-out]"
        "[, with no `terminal` column such as {terminal!r}]"),
    "no-trees": (CORRECTED, "LightGBM did not load, so no trees are tried",
        "on macOS, run brew install libomp"),
    "allowed-unknown": (WARNING, "{count:,} rows lead to a state for which `allowed` names no "
        "logged action, so any action may count towards their values", ""),
    "same-outcome": (WARNING, "every row has the same cost or reward, so only the episodes' "
        "lengths can differ", ""),
    "lone-states": (WARNING, "{count:,} of the table's {states:,} states are seen only once, so it "
        "can compare no actions there, and its file shows those rows",
        "leave out ids, or split the state into columns"),
    "dead-ends": (WARNING, "{count:,} of {rows:,} rows lead to a state in which no decision was "
        "logged. It counts as the worst that the log allows", "mark real endings with `terminal`"),
    "unordered-amounts": (WARNING, "each amount is fitted apart from its neighbours, as any action "
        "is, because [{column!r} is one of many ids|of the model and options that were named]", ""),
    "adjust-overlap": (WARNING, "what is adjusted for ({columns}) all but fixes the action in many "
        "rows, so the fit cannot tell the two effects apart there, and `evaluate` will not judge "
        "it there", ""),
    "forgotten-action": (WARNING, "the previous action explains {share:.0%} of the fit's errors, "
        "so the state leaves out something that matters", "add `history=1`"),
    "fit-status": (WARNING, "{finding}", "[{advice}]"),
    "fallback": (CORRECTED, "the {first} fit [warned that {fault}][trails the logger by "
        "{behind:.3g} on held-out episodes][predicts {predicted:.3g}, where held-out episodes "
        "support about {supported:.3g}], so the {model} fit is taken in its place", ""),
    "overpromise": (WARNING, "the {model} fit predicts {predicted:.3g}, where held-out episodes "
        "support about {supported:.3g}", "do not trust its values, and evaluate it before use"),
    "unspent-budget": (WARNING, "the policy spends only {spend:.4g} of the `budget` of {budget:g}: "
        "rows that it cannot tell apart get one action, and the next such group is too dear",
        "finer states would use more of it, as would a higher budget with `at_most` in act"),
    # Advice
    "unseen-state": (CORRECTED, _STATES + "were never seen with an allowed action",
        "they get the {source} action, and no value"),
    "unseen-label": (CORRECTED, _STATES + "have a category or a blank that was never seen, or too "
        "seldom", "they fall back on their other columns"),
    "far-state": (CORRECTED, _STATES + "lie outside the log, where {column!r} runs from about "
        "{low:.4g} to {high:.4g}", "they get the logger's usual action"),
    "untried-action": (WARNING, _STATES + "get an action from the rule that was not logged in such "
        "a state, so it has no value", ""),
    "empty-rows": (WARNING, "[{place}: ]empty rows get no action, and {count:,} are left out", ""),
    "no-allowed-column": (REFUSED, "[{place}|the table] has no column {column!r}, so an action may "
        "not be allowed", "add the column, or name another with `allowed`"),
    "late-history": (WARNING, "column {column!r} starts late in {count:,} of {episodes:,} "
        "episodes, which are taken to have no earlier actions",
        "if they had some, give each episode's rows from its start"),
    "repeated-column": (WARNING, "[the input repeats the column {column!r}, which is written as "
        "{renamed!r}|the output has two columns called {column!r}]", ""),
    # The estimate
    "training-log": (WITHHELD, "THIS IS THE TRAINING LOG, or overlaps it. The estimate is "
        "optimistic and its interval is not valid",
        "evaluate on held-out episodes, or cross-fit with `folds`"),
    "no-private-file": (WARNING, "the policy's .private file is missing, so only the whole "
        "training log would be recognised, and not a part of it",
        "keep the two files together, or make sure yourself that this log is held out"),
    "not-as-fitted": (WITHHELD, "the fit used {columns} as `{role}`, and this log was read without",
        "give that to read_log too"),
    "no-spend": (WARNING, "the log was read without `spend`, so {column!r} is not estimated", ""),
    "blocks": (CORRECTED, "with so few episodes, the log is cut into blocks of {rows:,} rows, and "
        "values are from the blocks' first states", ""),
    "inferred-episodes": (WITHHELD, "with no episode column, {count:,} episodes were inferred from "
        "the rows' order[, and {broken:.0%} of them break off, so their first states are not the "
        "real ones]", "name the `episode`"),
    # Why a log cannot judge a policy
    "episodes": (WITHHELD, "a verdict needs {least} {unit}, not {count:.0f}",
        "log more episodes, or more clusters"),
    "outcomes": (REFUSED, "every reward or cost in the log is 0",
        "check that the right column is the reward or the cost, or log until some occur"),
    "strange": (WITHHELD, "{share:.0%} of the log's states are unlike any that the policy was "
        "fitted to", "check that the columns have the units and labels that the policy was fitted "
        "to"),
    "determined": (WITHHELD, "[the column {time!r}|the state] fixes the action, so no other was "
        "ever tried there", "[try the actions side by side, at the same {time!r}|leave out of "
        "`state` whatever is only known once the action is chosen. If the actions follow a fixed "
        "rule, vary them at random for a while]"),
    "endless": (WITHHELD, "at discount 1 the policy's episodes do not seem to end",
        "give a `discount` below 1 or a `horizon`, or mark the endings with `terminal`"),
    "actions": (WITHHELD, "the log lacks the policy's action in {share:.0%} of the policy's "
        "decisions", "try the policy's actions some of the time, or keep it nearer past practice"),
    "support": (WITHHELD, "the policy goes where the log has no rows, in {share:.0%} of its "
        "decisions", "run the policy on a small scale, or keep it nearer past practice"),
    "evidence": (WITHHELD, "[the interval spans {share:.0%} of the possible returns|the estimate "
        "rests on too few rows that follow the policy]",
        "log more episodes that follow the policy, or keep it nearer past practice"),
    "estimators": (WITHHELD, "two estimators disagree beyond their noise: {first!r} and "
        "{second!r}", "log more episodes that follow the policy, or keep it nearer past practice"),
    "history": (WITHHELD, "[two estimates disagree by {gap:.3g}|the actions change the logged "
        "returns in a way that the next state does not show], " + _HISTORY,
        "add to `state` what earlier steps did, such as the last actions or their total. If "
        "results rise or fall with time, `adjust` for the date"),
}
# fmt: on

THIN = frozenset({"episodes", "actions", "support", "evidence", "estimators"})
"""More episodes of the policy would lift these."""

OF_THE_POLICY = THIN | {"strange", "endless"}
"""These leave the log able to judge other policies, such as the baselines."""

FINAL = OF_THE_POLICY | {"training-log", "determined", "history"}
"""No one's word can make up for these, so they cannot be accepted."""

CAVEATS = {
    "unseen-state": "unseen state: the {source} action",
    "unseen-label": "new label or blank: by the other columns",
    "far-state": "{column} is outside the log: the usual action",
    "untried-action": "this action was never logged in such a state",
}
"""What `act` says beside a row."""
