-- Last night's cost, by request
-- The 50 dearest requests of the last 24 hours, with the work of every bot that they reached.
SELECT tree_id, root_bot, message, cost_usd, input_tokens, output_tokens, calls_without_cost
FROM trees
WHERE start_time >= now() - INTERVAL '24 hours'
ORDER BY cost_usd DESC NULLS LAST, input_tokens DESC NULLS LAST, tree_id
LIMIT 50
