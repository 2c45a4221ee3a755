-- Which bots are silent
-- Bots not heard for an hour, the longest first. `unusual` says if that breaks the bot's habit.
WITH heard AS (
    SELECT bot, max(coalesce(end_time, start_time)) AS last_heard, count(*) AS turns
    FROM turns
    GROUP BY bot
), quiet AS (
    SELECT *, round((to_unixtime(now()) - to_unixtime(last_heard)) / 3600.0, 1) AS quiet_hours
    FROM heard
)
SELECT quiet.bot, quiet_hours, last_heard, turns, silence.detail AS unusual
FROM quiet
LEFT JOIN (SELECT bot, detail FROM findings WHERE rule = 'bot_silent') silence USING (bot)
WHERE quiet_hours >= 1
ORDER BY last_heard
