//! What librdkafka has, and its Rust binding does not offer.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_int};
use std::ptr;
use std::time::Duration;

use rdkafka::ClientContext;
use rdkafka::bindings::*;
use rdkafka::client::Client;
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::message::BorrowedMessage;

/// A topic as a broker describes it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Topic {
    /// Differs each time that a topic of this name is created. 0 before Kafka 2.8.
    pub id: u128,
    /// For each partition, whether it has a leader.
    pub is_led: Vec<bool>,
}

/// An object of librdkafka's, and the function that destroys it.
struct Owned<T>(*mut T, unsafe extern "C" fn(*mut T));

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        if !self.0.is_null() {
            // SAFETY: it was made by the constructor that belongs to this destructor, and has one owner.
            unsafe { self.1(self.0) }
        }
    }
}

/// Asks a broker about each of `names`, which must differ. That creates no topic.
pub(super) fn describe(
    client: &Client<impl ClientContext>,
    names: &[String],
    timeout: Duration,
) -> Result<Vec<Result<Topic, RDKafkaErrorCode>>, RDKafkaErrorCode> {
    let names = names.iter().map(|name| CString::new(&**name).map_err(|_| RDKafkaErrorCode::InvalidTopic));
    let names = names.collect::<Result<Vec<_>, _>>()?;
    let mut pointers: Vec<_> = names.iter().map(|name| name.as_ptr()).collect();
    let (client, timeout_ms) = (client.native_ptr(), timeout.as_millis() as c_int);
    // SAFETY: the client outlives all that is made here. The request copies its names and options, and the
    // descriptions are read while their event lives. There is one for each name, in the same order.
    unsafe {
        let queue = Owned(rd_kafka_queue_new(client), rd_kafka_queue_destroy);
        let topics = rd_kafka_TopicCollection_of_topic_names(pointers.as_mut_ptr(), pointers.len());
        let topics = Owned(topics, rd_kafka_TopicCollection_destroy);
        let options = rd_kafka_AdminOptions_new(client, rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_ANY);
        let options = Owned(options, rd_kafka_AdminOptions_destroy);
        rd_kafka_AdminOptions_set_request_timeout(options.0, timeout_ms, ptr::null_mut(), 0);
        rd_kafka_DescribeTopics(client, topics.0, options.0, queue.0);

        let event = Owned(rd_kafka_queue_poll(queue.0, timeout_ms), rd_kafka_event_destroy);
        if event.0.is_null() {
            return Err(RDKafkaErrorCode::OperationTimedOut);
        }
        match rd_kafka_event_error(event.0).into() {
            RDKafkaErrorCode::NoError => {}
            error => return Err(error),
        }
        let result = rd_kafka_event_DescribeTopics_result(event.0);
        let described = list(|count| rd_kafka_DescribeTopics_result_topics(result, count));
        if described.len() != names.len() || described.iter().any(|topic| topic.is_null()) {
            return Err(RDKafkaErrorCode::BadMessage);
        }
        Ok(described.into_iter().map(|topic| read_topic(topic)).collect())
    }
}

/// # Safety
/// `topic` must point to a description that is alive.
unsafe fn read_topic(topic: *const rd_kafka_TopicDescription_t) -> Result<Topic, RDKafkaErrorCode> {
    // SAFETY: all of this is part of the description.
    unsafe {
        let error = rd_kafka_TopicDescription_error(topic);
        if !error.is_null() {
            return Err(rd_kafka_error_code(error).into());
        }
        let id = rd_kafka_TopicDescription_topic_id(topic);
        let halves = [rd_kafka_Uuid_most_significant_bits(id), rd_kafka_Uuid_least_significant_bits(id)];
        let partitions = list(|count| rd_kafka_TopicDescription_partitions(topic, count));
        let mut is_led = vec![false; partitions.len()];
        for partition in partitions {
            if let Some(is_led) = is_led.get_mut(rd_kafka_TopicPartitionInfo_partition(partition) as usize) {
                *is_led = !rd_kafka_TopicPartitionInfo_leader(partition).is_null();
            }
        }
        Ok(Topic { id: u128::from(halves[0] as u64) << 64 | u128::from(halves[1] as u64), is_led })
    }
}

/// # Safety
/// `get` must return an array, and set its length.
unsafe fn list<T>(get: impl FnOnce(&mut usize) -> *mut *const T) -> Vec<*const T> {
    let mut count = 0;
    let first = get(&mut count);
    // SAFETY: the index is within that length.
    (0..count).map(|index| unsafe { *first.add(index) }).collect()
}

/// The offset of the oldest record that a partition had at its last fetch. It asks no broker.
pub(super) fn known_start(client: &Client<impl ClientContext>, topic: &str, partition: i32) -> Option<i64> {
    let (topic, mut low, mut high) = (CString::new(topic).ok()?, -1, -1);
    // SAFETY: the client is alive, and the other pointers are to our own values.
    unsafe {
        rd_kafka_get_watermark_offsets(client.native_ptr(), topic.as_ptr(), partition, &mut low, &mut high)
    };
    (low >= 0).then_some(low)
}

/// The value of a record's last header of this name. The binding panics at any name that is not UTF-8.
pub(super) fn last_header<'a>(record: &'a BorrowedMessage<'_>, name: &CStr) -> Option<&'a [u8]> {
    let (mut headers, mut value, mut length) = (ptr::null_mut(), ptr::null(), 0);
    let is_ok = |code| RDKafkaErrorCode::from(code) == RDKafkaErrorCode::NoError;
    // SAFETY: the headers and their values belong to the record, which outlives the slice.
    unsafe {
        let is_found = is_ok(rd_kafka_message_headers(record.ptr(), &mut headers))
            && is_ok(rd_kafka_header_get_last(headers, name.as_ptr(), &mut value, &mut length));
        (is_found && !value.is_null()).then(|| std::slice::from_raw_parts(value.cast(), length))
    }
}
