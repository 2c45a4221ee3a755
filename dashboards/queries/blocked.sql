-- What the sandbox blocked
-- Requests that a bot's policy refused, by destination.
SELECT host, port, bot, reason,
       count(*) AS requests,
       max(time) AS last_time,
       first_value(tree_id ORDER BY time DESC) AS tree_id
FROM denials
WHERE time >= now() - INTERVAL '7 days'
GROUP BY host, port, bot, reason
ORDER BY requests DESC, host
