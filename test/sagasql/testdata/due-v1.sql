CREATE INDEX IF NOT EXISTS saferetry_saga_due
	ON saferetry_saga (saga, (CASE WHEN due = 0 THEN changed ELSE due END), id)
	WHERE status IN ('running', 'compensating');
CREATE TABLE IF NOT EXISTS saferetry_saga_due_version (version INTEGER PRIMARY KEY);
INSERT INTO saferetry_saga_due_version (version) VALUES (1);
