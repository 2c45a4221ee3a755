-- The slowest requests, and why
-- Time in models and in tools is summed over all bots, so parallel work can exceed the whole.
WITH steps AS (
    SELECT tree_id, bot, model AS step, start_time, duration_ms, true AS is_model
    FROM llm_calls
    WHERE start_time >= now() - INTERVAL '24 hours'
    UNION ALL
    SELECT tools.tree_id, bot, tool_name, start_time, duration_ms, false
    FROM tree_spans tools
    LEFT ANTI JOIN (SELECT call_span_id FROM handoffs
                    WHERE start_time >= now() - INTERVAL '24 hours') ON span_id = call_span_id
    WHERE kind = 'tool' AND start_time >= now() - INTERVAL '24 hours'
), slowest AS (
    SELECT tree_id, root_bot, start_time, status, duration_ms, errors
    FROM trees
    WHERE start_time >= now() - INTERVAL '24 hours' AND duration_ms IS NOT NULL
    ORDER BY duration_ms DESC
    LIMIT 20
), timed AS (
    -- A step that is still running has lasted from its start until its request's present.
    SELECT slowest.*, bot || ': ' || step AS step, is_model,
           CASE WHEN steps.duration_ms IS NULL AND status = 'incomplete'
                THEN slowest.duration_ms - 1000 * (date_part('epoch', steps.start_time) - date_part('epoch', slowest.start_time))
                ELSE steps.duration_ms END AS step_ms
    FROM slowest LEFT JOIN steps ON steps.tree_id = slowest.tree_id
)
SELECT tree_id, root_bot, duration_ms,
       sum(step_ms) FILTER (WHERE is_model) AS model_ms,
       sum(step_ms) FILTER (WHERE NOT is_model) AS tool_ms,
       first_value(step ORDER BY step_ms DESC NULLS LAST) AS longest_step,
       max(step_ms) AS longest_step_ms,
       errors
FROM timed
GROUP BY tree_id, root_bot, duration_ms, errors
ORDER BY duration_ms DESC
