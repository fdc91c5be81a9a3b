//! The `kafka` sink under faults that a real broker cannot be asked for. librdkafka's mock cluster injects them.

use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::mocking::MockCluster;
use rdkafka::producer::DefaultProducerContext;
use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr as Fault};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

use crate::kafka_sink::{append, letters, site};
use crate::support::lines::{assert_exact, lines};
use crate::support::stored::noise;
use crate::support::{TAIL, wait_until};

type Cluster = MockCluster<'static, DefaultProducerContext>;

fn cluster(topics: &[&str]) -> Cluster {
    let cluster = MockCluster::new(1).unwrap();
    topics.iter().for_each(|topic| cluster.create_topic(topic, 1, 1).unwrap());
    cluster
}

fn stored(cluster: &Cluster, topic: &str) -> String {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", cluster.bootstrap_servers()).set("group.id", "g");
    let (consumer, mut partitions) = (config.create::<BaseConsumer>().unwrap(), TopicPartitionList::new());
    partitions.add_partition_offset(topic, 0, Offset::Beginning).unwrap();
    consumer.assign(&partitions).unwrap();
    let (_, end) = consumer.fetch_watermarks(topic, 0, Duration::from_secs(120)).unwrap();
    let records = consumer.iter().take(end as usize).map(Result::unwrap);
    records.map(|record| format!("{}\n", record.payload_view::<str>().unwrap().unwrap())).collect()
}

#[test]
fn a_producer_that_has_given_up_is_replaced() {
    for (request, fault, cause) in [
        (
            RDKafkaApiKey::Produce,
            Fault::RD_KAFKA_RESP_ERR_OUT_OF_ORDER_SEQUENCE_NUMBER,
            "client has given up",
        ),
        (
            RDKafkaApiKey::InitProducerId,
            Fault::RD_KAFKA_RESP_ERR_CLUSTER_AUTHORIZATION_FAILED,
            "enable.idempotence",
        ),
    ] {
        let cluster = cluster(&["logs"]);
        cluster.request_errors(request, &[fault]);
        let site = site(&cluster.bootstrap_servers(), "logs", "");
        site.write("in/app.log", lines(1, 0..1));
        site.drain().assert_says(0, &[cause, "sink k has recovered"]);
        assert_exact(&stored(&cluster, "logs"), &lines(1, 0..1));
    }
}

#[test]
fn a_topic_that_is_denied_waits_in_order_until_it_is_allowed() {
    let cluster = cluster(&["logs"]);
    cluster.topic_error("logs", Fault::RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED).unwrap();
    let site = site(&cluster.bootstrap_servers(), "logs", "kafka.producer.buffer.memory = 100000");
    site.write("in/app.log", lines(1, 0..5000));
    let agent = site.start();
    agent.wait_for_log("topic logs is denied to this client");
    cluster.topic_error("logs", Fault::RD_KAFKA_RESP_ERR_NO_ERROR).unwrap();
    site.append("in/app.log", lines(1, 5000..10_000));
    let all = lines(1, 0..10_000);
    wait_until("all has come", || stored(&cluster, "logs").len() >= all.len());
    agent.stop();
    assert_exact(&stored(&cluster, "logs"), &all);
}

#[test]
fn a_log_that_fills_up_gives_up_on_a_topic_that_a_sender_named() {
    let cluster = cluster(&["logs", "denied"]);
    cluster.topic_error("denied", Fault::RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED).unwrap();
    let address = cluster.bootstrap_servers();
    let site = site(&address, "logs", "");
    append(&site, [("stray", vec![("topic", "denied")])]);
    let sink = format!("sinks.k.type = kafka\nsinks.k.brokerList = {address}\nsinks.k.topic = logs");
    site.configure(&[TAIL, &sink, "channels.c.maxBytes = 1048576"]);
    let agent = site.start();
    agent.wait_for_log("topic denied is denied");
    site.write("in/app.log", (0..3000).map(noise).collect::<String>());
    agent.wait_for_log("a sink gave up on 1 of its events");
    agent.stop();
    assert_eq!(Vec::from_iter(letters(&site)), ["stray"]);
}
