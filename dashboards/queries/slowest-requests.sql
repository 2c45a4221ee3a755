-- The slowest requests, and why
-- Time in models and in tools is summed over all bots, so parallel work can exceed the whole.
WITH steps AS (
    SELECT tree_id, bot, model AS step, duration_ms, true AS is_model
    FROM llm_calls
    WHERE start_time >= now() - INTERVAL '24 hours'
    UNION ALL
    SELECT tools.tree_id, bot, tool_name, duration_ms, false
    FROM tree_spans tools
    LEFT ANTI JOIN (SELECT call_span_id FROM handoffs
                    WHERE start_time >= now() - INTERVAL '24 hours') ON span_id = call_span_id
    WHERE kind = 'tool' AND start_time >= now() - INTERVAL '24 hours'
), slowest AS (
    SELECT tree_id, root_bot, duration_ms, errors
    FROM trees
    WHERE start_time >= now() - INTERVAL '24 hours' AND duration_ms IS NOT NULL
    ORDER BY duration_ms DESC
    LIMIT 20
)
SELECT slowest.tree_id, root_bot, slowest.duration_ms,
       sum(steps.duration_ms) FILTER (WHERE is_model) AS model_ms,
       sum(steps.duration_ms) FILTER (WHERE NOT is_model) AS tool_ms,
       first_value(bot || ': ' || step ORDER BY steps.duration_ms DESC NULLS LAST) AS longest_step,
       max(steps.duration_ms) AS longest_step_ms,
       errors
FROM slowest LEFT JOIN steps ON steps.tree_id = slowest.tree_id
GROUP BY slowest.tree_id, root_bot, slowest.duration_ms, errors
ORDER BY slowest.duration_ms DESC
