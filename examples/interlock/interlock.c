/* The start-up interlock of an imaginary boiler: ten decisions of 2 to 12 conditions, fed by one frame of telemetry.
 *
 *     probity cc --mcdc gcc -O2 -o interlock interlock.c
 *     probity gen -- ./interlock
 *     probity report probity-suite
 */
#include <stdint.h>
#include <stdio.h>

enum mode { OFF, PURGE = 0x50, IGNITE = 0x49, RUN = 0x52, SERVICE = 0x53 };

struct frame {
    uint32_t magic, service_key;
    int16_t water_mm, steam_c, flue_c, room_c;
    uint16_t pressure_kpa, gas_pa, fan_rpm, oxygen_ppt, purge_s, flame_mv;
    uint8_t version, mode, doors, pumps, retries, valve, damper, operator_id;
};

static void say(const char *finding, int holds) {
    printf("%s: %d\n", finding, holds);
}

static int is_valid(const struct frame *f) {
    return f->magic == 0x424f494c && f->version == 3;
}

static int has_water(const struct frame *f) {
    return f->water_mm >= 120 && (f->pumps == 1 || f->pumps == 2);
}

static int may_be_serviced(const struct frame *f) {
    return !(f->pressure_kpa > 20 || f->steam_c > 60) && f->service_key == 0x5eed1e55 && f->operator_id == 7;
}

static int is_purged(const struct frame *f) {
    return (f->mode == PURGE && f->purge_s >= 300 && f->fan_rpm > 2800) || (f->mode == IGNITE && f->damper == 100);
}

static int flame_is_implausible(const struct frame *f) {
    return (f->flame_mv > 900 && f->valve == 0) || (f->flame_mv < 50 && f->flue_c > 250) ||
           (f->oxygen_ppt == 209 && f->mode == RUN);
}

static int may_ignite(const struct frame *f) {
    return f->mode == IGNITE && f->doors == 0 && f->retries < 3 && f->gas_pa >= 1800 && f->gas_pa <= 2200 &&
           !(f->flame_mv > 50 && f->valve != 0);
}

static int must_trip(const struct frame *f) {
    return f->pressure_kpa > 1600 || f->water_mm < -40 || f->steam_c > 210 ||
           (f->mode == RUN && (f->flame_mv < 200 || f->fan_rpm < 900 || (f->oxygen_ppt < 15 && f->damper > 90)));
}

static int needs_attention(const struct frame *f) {
    return (f->room_c == 45 || f->room_c == -5 || f->doors == 3) && (f->retries == 2 || f->pumps == 0) &&
           (f->flue_c == 320 || f->gas_pa == 1750 || (f->operator_id == 0 && f->purge_s == 1) || f->valve == 255);
}

static int may_run_unattended(const struct frame *f) {
    return (f->mode == RUN || f->mode == OFF) && (f->pumps == 2 || f->water_mm == 400) &&
           (f->oxygen_ppt == 30 || f->damper == 55) && (f->pressure_kpa == 1000 || f->steam_c == 184) &&
           (f->retries == 0 || f->operator_id == 9) && (f->fan_rpm == 1450 || f->gas_pa == 2000);
}

int main(void) {
    struct frame frame;
    if (fread(&frame, sizeof frame, 1, stdin) != 1 || !is_valid(&frame)) {
        puts("bad frame");
        return 1;
    }
    say("water", has_water(&frame));
    say("service", may_be_serviced(&frame));
    say("purged", is_purged(&frame));
    say("implausible flame", flame_is_implausible(&frame));
    say("ignite", may_ignite(&frame));
    say("trip", must_trip(&frame));
    say("attention", needs_attention(&frame));
    say("unattended", may_run_unattended(&frame));
    return 0;
}
