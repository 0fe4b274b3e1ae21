/* The daemon's JSON answers as text for people. */
#pragma once

#include "proto/control.h"

void show_answer(enum command command, struct json_object *answer);
