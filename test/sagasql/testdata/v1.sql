CREATE TABLE IF NOT EXISTS saferetry_saga_version (version INTEGER PRIMARY KEY);

CREATE TABLE saferetry_saga (
	id       TEXT   NOT NULL,
	saga     TEXT   NOT NULL,
	revision BIGINT NOT NULL,
	status   TEXT   NOT NULL,
	due      BIGINT NOT NULL,
	changed  BIGINT NOT NULL,
	state    TEXT   NOT NULL,
	PRIMARY KEY (id, saga)
);

CREATE INDEX saferetry_saga_active ON saferetry_saga (saga) WHERE status IN ('running', 'compensating');

CREATE INDEX saferetry_saga_halted ON saferetry_saga (saga, id) WHERE status = 'halted';

CREATE INDEX saferetry_saga_finished ON saferetry_saga (saga, changed) WHERE status IN ('completed', 'compensated');

INSERT INTO saferetry_saga_version (version) VALUES (1);

INSERT INTO saferetry_saga VALUES ('completed', 'checkout', 5498541617643725744, 'completed', 0, 1735128057703,
	'{"version":1,"saga":"checkout","id":"completed","steps":[{"name":"pay","action":{"begun":true,"outcome":"succeeded","attempts":1}},{"name":"reserve","action":{"begun":true,"outcome":"succeeded","attempts":1}},{"name":"ship","action":{"begun":true,"outcome":"succeeded","attempts":1}}],"at":3,"deadline":"2024-12-25T13:00:57.693158958Z","data":{"id":"completed"}}');

INSERT INTO saferetry_saga VALUES ('halted', 'checkout', 7712289464688402464, 'halted', 0, 1735128057707,
	'{"version":1,"saga":"checkout","id":"halted","steps":[{"name":"pay","action":{"begun":true,"outcome":"unknown","attempts":1,"status":502,"error":"status 502","abandoned":"2024-12-25T12:00:57.707896426Z"}},{"name":"reserve"},{"name":"ship"}],"at":0,"next":"run","limit":2000000000,"tries":{"attempts":1,"spent":1700371,"retryAt":"2024-12-25T12:00:57.708896426Z","noRepeat":true},"deadline":"2024-12-25T13:00:57.706154765Z","halts":1,"halt":{"reason":"in doubt","detail":"the step has no inquiry","since":"2024-12-25T12:00:57.707896426Z"},"data":{"id":"halted"}}');

INSERT INTO saferetry_saga VALUES ('compensating', 'checkout', 8356895314947140929, 'compensating', 1735128059945, 1735128057744,
	'{"version":1,"saga":"checkout","id":"compensating","steps":[{"name":"pay","action":{"begun":true,"outcome":"succeeded","attempts":1},"undo":{"begun":true,"outcome":"unknown","attempts":1,"error":"the run was cut off, or has not ended yet","abandoned":"2024-12-25T12:00:59.744406127Z"}},{"name":"reserve","action":{"begun":true,"outcome":"permanent","attempts":1,"status":422,"error":"status 422"}},{"name":"ship"}],"at":0,"undoing":true,"failure":"step reserve was not applied: status 422","next":"ask","due":"2024-12-25T12:00:59.944406127Z","limit":2000000000,"tries":{"attempts":1},"deadline":"2024-12-25T13:00:57.728045068Z","data":{"id":"compensating"}}');
