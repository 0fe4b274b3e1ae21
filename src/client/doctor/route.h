/* Asks the kernel's routing and neighbour tables. It sends no packet and needs no privilege. */
#pragma once

#include "client/doctor/facts.h"

/* `from` may be no address. Without a route, `route` is left zeroed. */
void route_find(const union addr *to, const union addr *from, struct route_facts *route);

/* Sets route->neighbour to what the table now says of the next hop to `to`. */
void route_check_neighbour(const union addr *to, struct route_facts *route);
