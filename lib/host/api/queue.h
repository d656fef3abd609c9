/* Waiting for a queue, for the other files of the API. */
#pragma once

#include <heddle/heddle.h>

/* Sleeps until a poll may reap something. In a context without a thread, it does the service work too. */
void host_queue_sleep(struct heddle_queue *queue);
