-- A store as schema version 1 wrote it. It must open in every later version, so never edit it.
BEGIN TRANSACTION;
CREATE TABLE apportion_version (
	version_num VARCHAR(32) NOT NULL,
	CONSTRAINT apportion_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "apportion_version" VALUES('1');
CREATE TABLE transitions (
	id INTEGER NOT NULL,
	time DOUBLE NOT NULL,
	pool TEXT NOT NULL,
	namespace TEXT NOT NULL,
	app TEXT NOT NULL,
	boundary TEXT,
	interval_seconds DOUBLE NOT NULL,
	window_seconds DOUBLE NOT NULL,
	revision TEXT NOT NULL,
	requests_per_second DOUBLE,
	latest_requests_per_second DOUBLE,
	failures_per_second DOUBLE,
	mean_latency_seconds DOUBLE,
	latency_seconds DOUBLE,
	percentile DOUBLE,
	histogram TEXT,
	customers DOUBLE,
	replicas INTEGER NOT NULL,
	ready_pods INTEGER NOT NULL,
	reporting_pods DOUBLE,
	starting_pods INTEGER NOT NULL,
	terminating_pods INTEGER NOT NULL,
	startup_seconds DOUBLE NOT NULL,
	price_per_replica_hour DOUBLE NOT NULL,
	controlled BOOLEAN NOT NULL,
	policy TEXT NOT NULL,
	model TEXT NOT NULL,
	recommended_replicas INTEGER NOT NULL,
	desired_replicas INTEGER NOT NULL,
	action_replicas INTEGER NOT NULL,
	"limit" TEXT,
	reward_per_hour DOUBLE NOT NULL,
	PRIMARY KEY (id)
);
INSERT INTO "transitions" VALUES(1,75.0,'pool','shop','batch','restart',15.0,60.0,'3c1f0a9be2d4',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,4,4,NULL,0,0,30.0,0.04,1,'Queueing','Batch',4,4,4,NULL,3.84);
INSERT INTO "transitions" VALUES(2,75.0,'pool','shop','web','restart',15.0,60.0,'8d20c57a11f6',5.91166666666666671412e+01,61.2,0.0,1.12029831241886243531e-01,2.64820571879520738622e-01,95.0,'[[0.025,0.0234],[0.05,0.184381],[0.1,0.546377],[0.25,0.939667],[0.5,0.997463],[1.0,1.0],[2.5,1.0],[5.0,1.0],[10.0,1.0]]',NULL,9,9,9.0,0,0,30.0,0.04,1,'Queueing','Adaptive',7,7,7,NULL,-0.28);
CREATE INDEX transitions_by_time ON transitions (time);
CREATE INDEX transitions_by_app ON transitions (namespace, app, time);
COMMIT;
