-- What was blocked
-- Requests that a bot's policy refused, by destination, and tool calls that were held back, by tool.
WITH refused AS (
    SELECT host, port, bot, reason, time, tree_id, tool_span_id
    FROM denials
    WHERE time >= now() - INTERVAL '7 days'
), held AS (
    SELECT NULL AS host, NULL AS port, bot, tool_name || ': ' || left(error, 80), start_time, tree_id, span_id
    FROM tree_spans
    LEFT ANTI JOIN (SELECT tool_span_id FROM refused) ON span_id = tool_span_id
    WHERE verdict = 'blocked' AND kind = 'tool' AND start_time >= now() - INTERVAL '7 days'
)
SELECT host, port, bot, reason,
       count(*) AS requests,
       max(time) AS last_time,
       first_value(tree_id ORDER BY time DESC) AS tree_id
FROM (SELECT * FROM refused UNION ALL SELECT * FROM held)
GROUP BY host, port, bot, reason
ORDER BY requests DESC, host
