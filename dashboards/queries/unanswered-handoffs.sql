-- Handoffs never answered
-- Those that failed or timed out, and those with no answer that no finished turn took up.
SELECT h.start_time, h.tree_id, from_bot, to_bot, outcome, link, h.message, h.reply AS error
FROM handoffs h
LEFT JOIN (SELECT turn_id, status FROM turns
           WHERE start_time >= now() - INTERVAL '24 hours') receiver ON turn_id = to_turn_id
WHERE h.start_time >= now() - INTERVAL '24 hours'
  AND outcome <> 'answered'
  AND (outcome IN ('failed', 'timed_out') OR receiver.status IS DISTINCT FROM 'ok')
ORDER BY h.start_time DESC
