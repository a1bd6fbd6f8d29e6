"""The documented views. Each is a query over the tables `log.events` and `log.hidden`."""

from collections.abc import Collection

from stepwell.store.duckdb_setup import literals

TOKENS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens", "reasoning_tokens")
TITLE_CHARS = 200

VISIBLE = "session NOT IN (SELECT session FROM log.hidden)"

EVENTS = "SELECT id, session, parent, seq, kind, time, payload::JSON AS payload FROM log.events"

CELLS = f"""
WITH started AS (
    SELECT id, session, seq, time, payload FROM log.events WHERE kind = 'cell_started' AND {VISIBLE}
), finished AS (
    SELECT id, session, payload, payload->>'$.cell' AS cell FROM log.events WHERE kind = 'cell_finished'
)
SELECT s.id, s.session, s.seq, s.time,
    s.payload->>'$.author' AS author,
    s.payload->>'$.code' AS code,
    CASE WHEN f.id IS NOT NULL THEN (f.payload->>'$.output.error') IS NULL END AS ok,
    (f.payload->>'$.commit') IS NOT NULL AS committed,
    f.payload->>'$.output.stdout' AS stdout,
    f.payload->>'$.output.stderr' AS stderr,
    f.payload->>'$.output.value' AS value,
    f.payload->>'$.output.error.type' AS error_type,
    f.payload->>'$.output.error.message' AS error,
    (f.payload->>'$.seconds')::DOUBLE AS seconds,
    f.id AS checkpoint
FROM started s LEFT JOIN finished f ON f.cell = s.id AND f.session = s.session
"""

# A call that was denied or reused has no start, and one that was cut short has no finish. A model may use
# the same call id again, so a start is unfinished unless the next event with that id is a finish.
CALLS = f"""
WITH steps AS (
    SELECT session, seq, time, kind, payload,
        lead(kind) OVER (PARTITION BY session, payload->>'$.call.id' ORDER BY seq) AS following
    FROM log.events WHERE kind IN ('call_started', 'call_finished') AND {VISIBLE}
)
SELECT payload->>'$.call.id' AS id, session, seq, time,
    payload->>'$.cell' AS cell,
    payload->>'$.call.name' AS tool,
    payload->'$.call.arguments' AS arguments,
    payload->>'$.outcome' AS outcome,
    payload->>'$.text' AS result,
    payload->>'$.error_type' AS error_type,
    coalesce((payload->>'$.reused')::BOOLEAN, false) AS reused,
    coalesce((payload->'$.children')::VARCHAR[], []) AS children,
    (payload->>'$.seconds')::DOUBLE AS seconds
FROM steps WHERE kind = 'call_finished' OR following IS DISTINCT FROM 'call_finished'
"""

LINEAGE = f"""
WITH logged AS (
    SELECT session, seq, payload->>'$.cell' AS cell,
        from_json(payload->'$.dependencies.reads', '"MAP(VARCHAR, VARCHAR)"') AS reads,
        json_keys(payload, '$.dependencies.writes') AS writes
    FROM log.events WHERE kind = 'cell_finished' AND {VISIBLE}
)
SELECT session, seq, cell, 'read' AS access, unnest(map_keys(reads)) AS name, unnest(map_values(reads)) AS source
FROM logged
UNION ALL
SELECT session, seq, cell, 'write', unnest(writes), NULL FROM logged
"""


def usage(chosen: str = VISIBLE) -> str:
    """One row for each model request. A call's usage is left out, since it repeats that of its children."""
    shape = ", ".join(f'"{name}": "BIGINT"' for name in (*TOKENS, "requests"))
    return f"""
    WITH parsed AS (
        SELECT id, session, time, kind, from_json(payload, '{{"model": "VARCHAR", "purpose": "VARCHAR",
            "error": "VARCHAR", "reused": "BOOLEAN", "usage": {{{shape}, "cost": "DOUBLE"}}}}') AS fields
        FROM log.events WHERE kind IN ('model_finished', 'spent') AND {chosen}
    )
    SELECT id, session, time, fields.model, fields.purpose,
        {", ".join(f"fields.usage.{name}" for name in TOKENS)},
        fields.usage.cost, greatest(fields.usage.requests, 1) AS requests, fields.error
    FROM parsed WHERE fields.reused IS NOT true
    """


def starts(chosen: str = VISIBLE) -> str:
    """One row for each session, with the fields of its first event."""
    return f"""
    SELECT session, time AS started, parent,
        unnest(from_json(payload, '{{"spawned_by": "VARCHAR", "labels": "MAP(VARCHAR, VARCHAR)"}}'))
    FROM log.events WHERE seq = 0 AND {chosen}
    """


def options(chosen: str = VISIBLE) -> str:
    return f"""
    SELECT session, latest->>'$.options.model' AS model, latest->>'$.options.profile' AS profile FROM (
        SELECT session, arg_max(payload, seq) AS latest FROM log.events
        WHERE kind IN ('session_started', 'options_changed') AND {chosen} GROUP BY session
    )
    """


def sessions(live: Collection[str], chosen: str = VISIBLE) -> str:
    """One row for each session that the condition `chosen` holds for."""
    return f"""
    WITH RECURSIVE starts AS MATERIALIZED ({starts(chosen)}),
    counts AS MATERIALIZED (
        SELECT session, max(time) AS updated, {_LAST_MARK} AS mark,
            count(*) FILTER (kind = 'turn_started') AS turns,
            count(*) FILTER (kind = 'cell_started') AS cells,
            count(*) FILTER (kind = 'call_started') AS tool_calls,
            coalesce(max(seq) FILTER (kind = 'titled'), min(seq) FILTER (kind = 'turn_started'),
                min(seq) FILTER (kind = 'cell_started')) AS titled
        FROM log.events e WHERE {chosen} GROUP BY session
    ),
    titles AS (
        SELECT session, coalesce(payload->>'$.title', payload->>'$.prompt', payload->>'$.code') AS title
        FROM (FROM log.events WHERE kind IN ('titled', 'turn_started', 'cell_started') AND {chosen}) e
        JOIN counts USING (session) WHERE e.seq = counts.titled
    ),
    spend AS (
        SELECT session, {", ".join(f"sum({name}) AS {name}" for name in (*TOKENS, "cost", "requests"))},
            count(*) FILTER (purpose = 'step' AND error IS NULL) AS steps
        FROM ({usage(chosen)}) GROUP BY session
    ),
    answers AS (
        SELECT session,
            count(payload->>'$.call') FILTER ((payload->>'$.step') IS NULL)
                - count(*) FILTER ((payload->>'$.suspended') = 'true') AS cell_calls
        FROM log.events WHERE kind IN ('cell_started', 'cell_finished') AND {chosen} GROUP BY session
    ),
    {_PATH}
    SELECT session AS id,
        coalesce(left(trim(regexp_replace(title, '\\s+', ' ', 'g')), {TITLE_CHARS}), '') AS title,
        started, updated,
        CASE WHEN turn IS NULL THEN 'idle' WHEN turn <> 'open' THEN turn
            WHEN session IN ({literals(live)}) THEN 'running' ELSE 'interrupted' END AS status,
        model, profile, forked_from, spawned_by, coalesce(labels, MAP {{}}) AS labels, turns, cells,
        {", ".join(f"coalesce({name}, 0)::BIGINT AS {name}" for name in (*TOKENS, "requests", "steps"))},
        tool_calls + greatest(cell_calls, 0) AS calls, cost
    FROM starts JOIN counts USING (session) JOIN ({options(chosen)}) USING (session)
    LEFT JOIN titles USING (session) LEFT JOIN spend USING (session) LEFT JOIN answers USING (session)
    LEFT JOIN (SELECT session, mark.turn FROM path WHERE mark.turn IS NOT NULL) USING (session)
    LEFT JOIN (SELECT id AS parent, session AS forked_from FROM targets) USING (parent)
    """


# The status is that of the last turn on the path to the head. Going back from the head, a path follows `seq`
# except at a rewind and at the start of a fork, where it jumps to that event's parent.
_LAST_MARK = """arg_max({'turn': e.turn, 'parent': e.parent}, e.seq)
    FILTER (e.turn IS NOT NULL OR e.kind IN ('rewound', 'session_started'))"""
_PATH = f"""
    targets AS MATERIALIZED (
        SELECT id, session, seq FROM log.events
        WHERE id IN (SELECT parent FROM log.events WHERE kind = 'rewound' OR seq = 0)
    ),
    jumps AS MATERIALIZED (
        SELECT targets.id, {_LAST_MARK} AS mark
        FROM targets JOIN log.events e ON e.session = targets.session AND e.seq <= targets.seq
        GROUP BY targets.id
    ),
    path(session, mark) AS (
        SELECT session, mark FROM counts
        UNION
        SELECT path.session, jumps.mark FROM path JOIN jumps ON jumps.id = path.mark.parent
        WHERE path.mark.turn IS NULL
    )
"""
