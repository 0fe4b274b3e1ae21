/* The daemon as a service: signals, and systemd's notifications and watchdog. */
#pragma once

struct daemon;
struct service;

struct service *service_new(struct daemon *daemon);
void service_free(struct service *service);

void service_ready(void);
void service_status(const char *text);
void service_stopping(void);
