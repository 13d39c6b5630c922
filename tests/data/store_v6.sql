BEGIN TRANSACTION;
CREATE TABLE apportion_version (
	version_num VARCHAR(32) NOT NULL,
	CONSTRAINT apportion_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "apportion_version" VALUES('6');
CREATE TABLE hourly_totals (
	id INTEGER NOT NULL, 
	time DOUBLE NOT NULL, 
	"end" DOUBLE NOT NULL, 
	pool TEXT NOT NULL, 
	namespace TEXT NOT NULL, 
	app TEXT NOT NULL, 
	active BOOLEAN NOT NULL, 
	seconds DOUBLE NOT NULL, 
	replica_seconds DOUBLE NOT NULL, 
	cost DOUBLE NOT NULL, 
	short_seconds DOUBLE NOT NULL, 
	measured_seconds DOUBLE NOT NULL, 
	value_lost DOUBLE NOT NULL, 
	over_slo_seconds DOUBLE NOT NULL, 
	arrivals DOUBLE NOT NULL, 
	held TEXT NOT NULL, 
	lost_to TEXT NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "hourly_totals" VALUES(1,75.0,90.0,'pool','shop','batch',1,15.0,60.0,6.66666666666666644404e-04,0.0,0.0,0.0,0.0,0.0,'{}','{}');
INSERT INTO "hourly_totals" VALUES(2,75.0,90.0,'pool','shop','chat',1,15.0,30.0,3.33333333333333322202e-04,0.0,0.0,0.0,0.0,0.0,'{}','{}');
INSERT INTO "hourly_totals" VALUES(3,75.0,90.0,'pool','shop','orders',1,15.0,60.0,6.66666666666666644404e-04,0.0,0.0,0.0,0.0,0.0,'{}','{}');
INSERT INTO "hourly_totals" VALUES(4,75.0,90.0,'pool','shop','thumbs',1,15.0,60.0,6.66666666666666644404e-04,0.0,0.0,0.0,0.0,0.0,'{}','{}');
INSERT INTO "hourly_totals" VALUES(5,75.0,90.0,'pool','shop','web',1,15.0,135.0,0.0015,0.0,0.0,0.0,0.0,0.0,'{}','{}');
CREATE TABLE jobs (
	id INTEGER NOT NULL,
	time DOUBLE NOT NULL,
	pool TEXT NOT NULL,
	namespace TEXT NOT NULL,
	job TEXT NOT NULL,
	uid TEXT NOT NULL,
	job_class TEXT,
	origin TEXT,
	requests TEXT NOT NULL,
	created DOUBLE NOT NULL,
	site TEXT NOT NULL,
	transfer_seconds DOUBLE NOT NULL,
	model TEXT NOT NULL,
	trial TEXT,
	block INTEGER,
	candidates TEXT NOT NULL,
	outcome TEXT,
	ended DOUBLE, sla TEXT, bid_per_hour DOUBLE, expected_seconds DOUBLE, due DOUBLE,
	PRIMARY KEY (id)
);
INSERT INTO "jobs" VALUES(1,1.83289197811197504964e+03,'pool','jobs','0','0','jobs/class50','site2','{"cpu":430,"memory":597838930}',1.83289197811197504964e+03,'site2',0.0,'hand-index',NULL,NULL,'[["site2",0.4112,0.2862,1785.0,[0.5084,0.5726,0.4958,0.4107,0.3736,0.3747,0.3739,0.3365,0.308,0.2673,0.2665,0.2463,0.2403,0.3147,0.3257,0.2863,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.25,0.0,0.0]],["site0",0.4123,0.2497,1815.0,[0.3594,0.2794,0.3235,0.3177,0.2414,0.3172,0.371,0.3144,0.1825,0.2375,0.2341,0.2139,0.9405,0.9453,0.9146,0.8051,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0714,0.077,1.0]]]','Finished',3.19154771501199547851e+03,'nightly',2.5,1200.0,3000.0);
CREATE TABLE learning (
	id INTEGER NOT NULL,
	time DOUBLE NOT NULL,
	pool TEXT NOT NULL,
	app_key TEXT NOT NULL,
	identity TEXT NOT NULL,
	format_version INTEGER NOT NULL,
	checksum TEXT NOT NULL,
	data BLOB NOT NULL,
	PRIMARY KEY (id)
);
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
	reward_per_hour DOUBLE NOT NULL, kind TEXT, backlog_messages DOUBLE, in_flight_messages DOUBLE, completions_per_second DOUBLE, demanded_replicas DOUBLE, figures TEXT,
	PRIMARY KEY (id)
);
INSERT INTO "transitions" VALUES(1,75.0,'pool','shop','batch','restart',15.0,60.0,'3c1f0a9be2d4',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,4,4,NULL,0,0,30.0,0.04,1,'Queueing','Batch',4,4,4,NULL,3.84,'Batch',NULL,NULL,NULL,NULL,NULL);
INSERT INTO "transitions" VALUES(2,75.0,'pool','shop','web','restart',15.0,60.0,'8d20c57a11f6',5.91166666666666671412e+01,61.2,0.0,1.12029831241886243531e-01,2.64820571879520738622e-01,95.0,'[[0.025,0.0234],[0.05,0.184381],[0.1,0.546377],[0.25,0.939667],[0.5,0.997463],[1.0,1.0],[2.5,1.0],[5.0,1.0],[10.0,1.0]]',NULL,9,9,9.0,0,0,30.0,0.04,1,'Queueing','Adaptive',7,7,7,NULL,-0.28,'Requests',NULL,NULL,NULL,NULL,NULL);
INSERT INTO "transitions" VALUES(3,75.0,'pool','shop','orders','restart',15.0,60.0,'3c1f0a9be2d4',9.0,NULL,NULL,NULL,14.0,NULL,NULL,NULL,4,4,NULL,0,0,30.0,0.04,1,'Queueing','Queue',4,4,4,NULL,3.84,'Queue',120.0,4.0,8.0,NULL,NULL);
INSERT INTO "transitions" VALUES(4,75.0,'pool','shop','thumbs','restart',15.0,60.0,'3c1f0a9be2d4',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,4,4,NULL,0,0,30.0,0.04,1,'Queueing','Demand',4,4,4,NULL,3.84,'Demand',NULL,NULL,NULL,3.5,NULL);
INSERT INTO "transitions" VALUES(5,75.0,'pool','shop','chat','restart',15.0,60.0,'3c1f0a9be2d4',4.0,NULL,NULL,NULL,NULL,NULL,NULL,NULL,2,2,2.0,0,0,30.0,0.04,1,'Queueing','Tokens',2,2,2,NULL,-0.08,'Tokens',NULL,NULL,NULL,NULL,'{"started_per_second":4.0,"prompt_tokens_per_second":4600.0,"generated_tokens_per_second":850.0,"running":36.5,"waiting":0.0,"engines":2.0,"reporting_pods":2.0,"waiting_growth_per_second":0.0,"first_token":{"mean":0.4,"buckets":[[0.25,0.5],[1.0,0.96],[2.5,1.0]]},"between_tokens":{"mean":0.043,"buckets":[[0.05,0.8],[0.1,1.0]]},"silent_pods":0,"delay_seconds":0.0}');
CREATE INDEX transitions_by_time ON transitions (time);
CREATE INDEX transitions_by_app ON transitions (namespace, app, time);
CREATE INDEX jobs_by_time ON jobs (time);
CREATE UNIQUE INDEX jobs_by_uid ON jobs (uid);
CREATE INDEX learning_by_time ON learning (time);
CREATE UNIQUE INDEX learning_by_app ON learning (app_key);
CREATE UNIQUE INDEX hourly_totals_by_time ON hourly_totals (time, pool, namespace, app);
COMMIT;
