#include "proto/pattern.h"
#include "unit.h"

enum {
	SIZE = 41,
	RUN = 12345
};

static void every_flipped_bit_is_found_at_every_size(void **state)
{
	uint8_t data[SIZE + 1];

	for (size_t size = 0; size <= SIZE; size++) {
		data[size] = 0x5a;
		pattern_fill(data, size, RUN, size);
		assert_int_equal(data[size], 0x5a);
		assert_int_equal(pattern_check(data, size, RUN, size), size);
		for (size_t bit = 0; bit < 8 * size; bit++) {
			data[bit / 8] ^= (uint8_t)(1 << bit % 8);
			assert_int_equal(pattern_check(data, size, RUN, size), bit / 8);
			data[bit / 8] ^= (uint8_t)(1 << bit % 8);
		}
	}
}

static void one_byte_tells_256_echoes_apart(void **state)
{
	uint8_t byte;

	pattern_fill(&byte, 1, RUN, 0);
	for (uint64_t echo = 1; echo < 256; echo++)
		assert_int_equal(pattern_check(&byte, 1, RUN, echo), 0);
}

static void another_run_does_not_pass(void **state)
{
	uint64_t seed = 3;
	uint8_t data[8];

	pattern_fill(data, sizeof(data), RUN, 0);
	for (int i = 0; i < 1000; i++)
		assert_true(pattern_check(data, sizeof(data), next_random(&seed), 0) < 8);
}

static void a_repeated_packet_does_not_pass(void **state)
{
	static uint8_t data[2 * 4096];

	for (size_t mtu = 256; mtu <= 4096; mtu *= 2) {
		pattern_fill(data, 2 * mtu, RUN, 0);
		memcpy(data + mtu, data, mtu);
		assert_in_range(pattern_check(data, 2 * mtu, RUN, 0), mtu, mtu + 7);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_flipped_bit_is_found_at_every_size),
		cmocka_unit_test(one_byte_tells_256_echoes_apart),
		cmocka_unit_test(another_run_does_not_pass),
		cmocka_unit_test(a_repeated_packet_does_not_pass),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
