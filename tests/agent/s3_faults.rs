//! S3 when replies are lost, the server is away, or other programs have a hand in the bucket.

use crate::groups::{send, wait_until_delivered};
use crate::s3::{LZOP, site_on, unpack, with_variables};
use crate::support::lines::{assert_exact, assert_once, lines};
use crate::support::relay::{Loss, Relay};
use crate::support::s3::{Bucket, SERVER, Upload};
use crate::support::{Finished, Site, TAIL, TO_FILES, output_in, wait_until};

/// What only the request of each step has.
const BEGINNING: &str = "x-amz-meta-flumen-upload";
const PART: &str = "?partNumber=";
const COMPLETION: &str = "if-none-match";

const IMPATIENT: &str = "sinks.k.hdfs.callTimeout = 2000";

struct Scene {
    bucket: Bucket,
    relay: Relay,
    site: Site,
}

impl Scene {
    fn new(keys: &str) -> Self {
        let (bucket, relay) = (Bucket::new(), Relay::to(&SERVER.address));
        Self { site: site_on(&bucket, &relay.address, keys), bucket, relay }
    }

    /// Kills an agent that has committed a file of 100 lines, and could not complete it.
    fn killed_after_the_intent(keys: &str) -> (Self, Upload) {
        let scene =
            Self::new(&format!("sinks.k.hdfs.rollCount = 100\nsinks.k.hdfs.rollInterval = 0\n{keys}"));
        scene.relay.lose(COMPLETION, Loss::EveryRequest);
        scene.site.append("in/app.log", lines(0, 0..100));
        scene.site.start().wait_for_log("cannot complete");
        scene.relay.lose("nothing more", Loss::Request);
        assert_eq!(scene.bucket.keys(), [""; 0]);
        let upload = scene.bucket.uploads().remove(0);
        (scene, upload)
    }

    #[track_caller]
    fn assert_has(&self, input: &str) {
        assert_once(&self.bucket.output(), input);
        assert_eq!(self.bucket.uploads(), []);
    }
}

#[test]
#[ignore = "needs SeaweedFS"]
fn a_lost_request_or_reply_at_any_step_costs_nothing() {
    let (scene, mut all) = (Scene::new("sinks.k.hdfs.rollCount = 10"), String::new());
    let agent = scene.site.start_ready();
    let steps = [BEGINNING, PART, COMPLETION].into_iter();
    for ((step, loss), round) in steps.flat_map(|step| [(step, Loss::Request), (step, Loss::Reply)]).zip(0..)
    {
        scene.relay.lose(step, loss);
        all += &send(&scene.site, 10 * round..10 * round + 10);
        assert!(scene.relay.has_lost());
        scene.assert_has(&all);
    }
    assert!(!agent.stop().contains("WARN"));
}

#[test]
#[ignore = "needs SeaweedFS"]
fn the_next_start_completes_a_committed_file_and_its_index() {
    let (scene, upload) = Scene::killed_after_the_intent(LZOP);
    scene.site.drain();
    assert_exact(&unpack(&scene.bucket, &scene.site), &lines(0, 0..100));
    assert_eq!((&scene.bucket.keys()[0], scene.bucket.uploads()), (&upload.key, vec![]));
}

#[test]
#[ignore = "needs SeaweedFS"]
fn a_completion_that_arrives_after_the_kill_counts() {
    let (scene, upload) = Scene::killed_after_the_intent("");
    scene.bucket.complete(&upload);
    scene.site.drain();
    scene.assert_has(&lines(0, 0..100));
    assert_eq!(scene.bucket.keys(), [upload.key]);
}

#[test]
#[ignore = "needs SeaweedFS"]
fn an_object_that_a_reader_has_taken_is_not_written_again() {
    let (scene, upload) = Scene::killed_after_the_intent(IMPATIENT);
    scene.bucket.complete(&upload);
    scene.bucket.remove(&upload.key);
    scene.site.drain().assert_says(0, &["its object is not there yet"]);
    assert_eq!((scene.bucket.keys(), scene.bucket.uploads()), (vec![], vec![]));
    scene.site.run("dead-letters list").assert_says(0, &["unconfirmed", "100"]);
}

#[test]
#[ignore = "needs SeaweedFS"]
fn an_object_of_another_program_is_never_overwritten() {
    let (scene, upload) = Scene::killed_after_the_intent("");
    scene.bucket.put(&upload.key, "theirs\n");
    scene.site.drain().assert_says(0, &["another object has taken its name"]);
    scene.assert_has(&format!("theirs\n{}", lines(0, 0..100)));
}

#[test]
#[ignore = "needs SeaweedFS"]
fn a_bucket_that_no_sink_names_is_finished_with_the_agents_variables() {
    let (scene, _) = Scene::killed_after_the_intent("");
    scene.site.configure(&[TAIL, TO_FILES]);
    Finished::of(with_variables(scene.site.agent().arg("--drain"))).assert_says(0, &[]);
    scene.assert_has(&lines(0, 0..100));
    assert_eq!(scene.site.output(), "");
}

#[test]
#[ignore = "needs SeaweedFS"]
fn an_upload_that_is_aborted_while_in_use_is_written_again() {
    let scene = Scene::new("sinks.k.hdfs.rollCount = 20\nsinks.k.hdfs.rollInterval = 0");
    scene.site.append("in/app.log", lines(0, 0..10));
    let _agent = scene.site.start();
    wait_until("it has begun", || !scene.bucket.uploads().is_empty());
    scene.bucket.abort(&scene.bucket.uploads()[0]);
    send(&scene.site, 10..20);
    scene.assert_has(&lines(0, 0..20));
}

#[test]
#[ignore = "needs SeaweedFS"]
fn an_upload_that_a_killed_agent_begins_late_is_aborted_by_a_later_start() {
    let scene = Scene::new("sinks.k.hdfs.rollInterval = 0");
    scene.site.append("in/app.log", lines(0, 0..10));
    let agent = scene.site.start();
    wait_until("it has begun", || !scene.bucket.uploads().is_empty());
    drop(agent);
    let first = scene.bucket.uploads().remove(0);
    scene.site.drain();
    scene.assert_has(&lines(0, 0..10));
    scene.bucket.begin(&first.key);
    scene.site.drain();
    scene.assert_has(&lines(0, 0..10));
}

#[test]
#[ignore = "needs SeaweedFS"]
fn a_missing_or_denied_bucket_is_reported_and_waited_for() {
    let bucket = Bucket::missing();
    let site = site_on(&bucket, &SERVER.address, "");
    site.append("in/app.log", lines(0, 0..10));
    let agent = site.start();
    agent.wait_for_log("sink k is stalled");
    bucket.create();
    wait_until_delivered(&site, 10);
    agent.stop();

    site.append("in/app.log", lines(0, 10..20));
    let keys = bucket.sink_keys(&SERVER.address);
    for (key, cause) in
        [("access.key = reader", "AccessDenied"), ("secret.key = wrong", "SignatureDoesNotMatch")]
    {
        site.configure(&[TAIL, TO_FILES, &keys, &format!("sinks.k.fs.s3a.{key}")]);
        let agent = site.start();
        agent.wait_for_log(cause);
        agent.stop();
    }
    site.configure(&[TAIL, TO_FILES, &keys]);
    site.drain();
    assert_exact(&bucket.output(), &lines(0, 0..20));
}

#[test]
#[ignore = "needs SeaweedFS"]
fn a_frozen_server_is_waited_out_and_holds_up_no_stop() {
    let scene = Scene::new(IMPATIENT);
    let agent = scene.site.start_ready();
    send(&scene.site, 0..10);
    scene.relay.freeze(true);
    scene.site.append("in/app.log", lines(0, 10..20));
    agent.wait_for_log("no answer within 2s");
    scene.relay.freeze(false);
    wait_until_delivered(&scene.site, 20);
    agent.stop();

    // Without a time-out, only the stop's own limit can end it.
    let keys = scene.bucket.sink_keys(&scene.relay.address);
    scene.site.configure(&[TAIL, TO_FILES, &keys, "sinks.k.hdfs.callTimeout = 0"]);
    scene.relay.freeze(true);
    scene.site.append("in/app.log", lines(0, 20..30));
    scene.site.start_with_backlog(10).stop();
    scene.relay.freeze(false);
    scene.site.drain();
    scene.assert_has(&lines(0, 0..30));
}

#[test]
#[ignore = "needs SeaweedFS"]
fn a_group_fails_over_from_s3_and_comes_back() {
    let scene = Scene::new(
        "sinks = k l
         sinks.l.channel = c
         sinks.l.type = hdfs
         sinks.l.hdfs.path = file://{dir}/second
         sinks.l.hdfs.fileType = DataStream
         sinks.l.hdfs.rollInterval = 1
         sinkgroups = g
         sinkgroups.g.sinks = k l
         sinkgroups.g.processor.type = failover
         sinkgroups.g.processor.maxpenalty = 500",
    );
    let (agent, second) = (scene.site.start_ready(), || output_in(&scene.site.path("second")));
    let mut all = send(&scene.site, 0..10);
    scene.relay.lose("HTTP/1.1", Loss::EveryRequest);
    all += &send(&scene.site, 10..20);
    assert_exact(&second(), &lines(0, 10..20));
    scene.relay.lose("nothing more", Loss::Request);
    let mut next = 20;
    wait_until("S3 is in use again", || {
        all += &send(&scene.site, next..next + 10);
        next += 10;
        scene.bucket.keys().len() > 1
    });
    agent.stop();
    assert_once(&(scene.bucket.output() + &second()), &all);
    assert_eq!(scene.bucket.uploads(), []);
}
