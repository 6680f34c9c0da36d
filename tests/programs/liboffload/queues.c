// Queues, events and host functions.
#include "common.h"

static void count(void *counter) { ++*(atomic_int *)counter; }
static void shift_in_one(void *bits) { *(int *)bits = *(int *)bits * 2 + 1; }
static void shift_in_zero(void *bits) { *(int *)bits *= 2; }

// @case in_order
static void in_order(void) {
  int *bits = allocate(OL_ALLOC_TYPE_HOST, 4), *saved = allocate(OL_ALLOC_TYPE_DEVICE, 4);
  *bits = 0;
  for (int i = 0; i < 12; i++) {
    OK(olLaunchHostFunction(queue, i % 3 ? shift_in_zero : shift_in_one, bits));
    if (i == 5) OK(olMemcpy(queue, saved, device, bits, host, 4));
  }
  OK(olSyncQueue(queue));
  CHECK(*bits == 04444 && read_int(saved) == 044);
  CHECK(INFO(ol_device_handle_t, Queue, queue, OL_QUEUE_INFO_DEVICE) == device);
}

// @case events
static void events(void) {
  ol_event_handle_t idle, busy;
  atomic_bool go = false;
  OK(olCreateEvent(queue, &idle));
  CHECK(INFO(bool, Event, idle, OL_EVENT_INFO_IS_COMPLETE) && INFO(bool, Queue, queue, OL_QUEUE_INFO_EMPTY));
  OK(olLaunchHostFunction(queue, hold, &go));
  OK(olCreateEvent(queue, &busy));
  CHECK(!INFO(bool, Event, busy, OL_EVENT_INFO_IS_COMPLETE) && !INFO(bool, Queue, queue, OL_QUEUE_INFO_EMPTY));
  OK(olSyncEvent(idle));
  OK(olDestroyQueue(queue));
  CHECK(INFO(ol_queue_handle_t, Event, busy, OL_EVENT_INFO_QUEUE) == queue);
  CHECK(!INFO(bool, Event, busy, OL_EVENT_INFO_IS_COMPLETE));
  go = true;
  OK(olSyncEvent(busy));
  CHECK(INFO(bool, Event, busy, OL_EVENT_INFO_IS_COMPLETE));
  OK(olDestroyEvent(idle)), OK(olDestroyEvent(busy));
}

// @case one_queue_follows_another
static void one_queue_follows_another(void) {
  ol_queue_handle_t later;
  ol_event_handle_t event;
  atomic_bool go = false;
  atomic_int calls = 0;
  OK(olCreateQueue(second_device ? second_device : device, &later));
  OK(olLaunchHostFunction(queue, hold, &go));
  OK(olCreateEvent(queue, &event));
  OK(olWaitEvents(queue, &event, 1));
  OK(olWaitEvents(later, &event, 1));
  OK(olDestroyEvent(event));
  OK(olLaunchHostFunction(later, count, &calls));
  usleep(20000);
  CHECK(calls == 0);
  go = true;
  OK(olSyncQueue(later));
  CHECK(calls == 1);
}

// @case work_starts_unasked
static void work_starts_unasked(void) {
  atomic_int calls = 0;
  OK(olLaunchHostFunction(queue, count, &calls));
  OK(olDestroyQueue(queue));
  while (!calls) usleep(100);
}

static void *use_queues(void *calls) {
  for (int i = 0; i < 50; i++) {
    ol_queue_handle_t own;
    ol_event_handle_t event;
    int *memory = allocate(OL_ALLOC_TYPE_DEVICE, 4), got = -1;
    OK(olCreateQueue(device, &own));
    OK(olMemFill(queue, memory, 4, &i, 4));
    OK(olLaunchHostFunction(queue, count, calls));
    OK(olCreateEvent(queue, &event));
    OK(olWaitEvents(own, &event, 1));
    OK(olMemcpy(own, &got, host, memory, device, 4));
    OK(olMemFree(memory));
    OK(olSyncQueue(own));
    CHECK(got == i);
    OK(olDestroyEvent(event)), OK(olDestroyQueue(own));
  }
  return NULL;
}

// @case threads
static void threads(void) {
  pthread_t all[8];
  atomic_int calls = 0;
  for (int i = 0; i < 8; i++) pthread_create(&all[i], NULL, use_queues, &calls);
  for (int i = 0; i < 8; i++) pthread_join(all[i], NULL);
  CHECK(calls == 400);
}

int main(int argc, char **argv) {
  CASE(in_order);
  CASE(events);
  CASE(one_queue_follows_another);
  CASE(work_starts_unasked);
  CASE(threads);
  return VERDICT;
}
