package bench

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

const lundUnit = "lund"

// neighbours are the other services that an attach keeps busy.
var neighbours = []string{"systemd-udevd", "multipathd", "iscsid"}

// usage is what the guest has used so far.
type usage struct {
	uptime      float64
	cpu         map[string]float64 // seconds, by unit, with its children
	resident    float64            // lund's, in MB
	childFaults float64            // rises with every child of lund's that has ended
	uevents     float64

	commands, reservationCommands float64 // lund's
}

// dispatches is the kernel's trace event for a SCSI command.
const dispatches = "/sys/kernel/tracing/events/scsi/scsi_dispatch_cmd_start/"

// countCommands misses a command that the kernel had to queue, since a worker thread then sends it.
func (t track) countCommands() {
	t.Shell(`modprobe sd_mod; echo 'hist:keys=opcode if comm == "lund"' >"$1"`, dispatches+"trigger")
}

var commandCount = regexp.MustCompile(`opcode: +(\d+) } hitcount: +(\d+)`)

func (t track) number(text string) float64 {
	t.b.Helper()
	n, err := strconv.ParseFloat(text, 64)
	if err != nil {
		t.b.Fatal(err)
	}
	return n
}

func (t track) usage() usage {
	t.b.Helper()
	first := func(text string) float64 { return t.number(strings.Fields(text)[0]) }
	u := usage{uptime: first(t.ReadFile("/proc/uptime")), uevents: first(t.ReadFile("/sys/kernel/uevent_seqnum")), cpu: map[string]float64{}}
	for _, unit := range append([]string{lundUnit}, neighbours...) {
		_, cpu, _ := strings.Cut(t.ReadFile("/sys/fs/cgroup/system.slice/"+unit+".service/cpu.stat"), "usage_usec")
		u.cpu[unit] = first(cpu) / 1e6
	}
	const cminflt, rss, page = 10, 23, 4096 // proc(5), counted from 0
	stat := strings.Fields(t.ReadFile("/proc/" + t.Must("systemctl", "show", "--property=MainPID", "--value", lundUnit) + "/stat"))
	u.childFaults, u.resident = t.number(stat[cminflt]), t.number(stat[rss])*page/1e6
	const reserveIn, reserveOut = 0x5e, 0x5f
	for _, match := range commandCount.FindAllStringSubmatch(t.Must("cat", dispatches+"hist"), -1) {
		opcode, count := t.number(match[1]), t.number(match[2])
		u.commands += count
		if opcode == reserveIn || opcode == reserveOut {
			u.reservationCommands += count
		}
	}
	return u
}

// since returns what has been used since an earlier reading.
func (u usage) since(before usage) usage {
	used := usage{
		uptime: u.uptime - before.uptime, cpu: map[string]float64{}, resident: u.resident, childFaults: u.childFaults - before.childFaults,
		uevents: u.uevents - before.uevents, commands: u.commands - before.commands, reservationCommands: u.reservationCommands - before.reservationCommands,
	}
	for unit, cpu := range u.cpu {
		used.cpu[unit] = cpu - before.cpu[unit]
	}
	return used
}

// percent is a unit's share of one core, in what since has returned.
func (u usage) percent(unit string) samples { return samples{100 * u.cpu[unit] / u.uptime} }

func (u usage) describeCPU() string {
	var parts []string
	for _, unit := range append([]string{lundUnit}, neighbours...) {
		parts = append(parts, fmt.Sprintf("%s %.0f", unit, u.cpu[unit]))
	}
	return strings.Join(parts, ", ")
}

// profile is seconds of CPU, by unit.
type profile map[string]samples

// add notes where the CPU has gone, for each of n things done.
func (p profile) add(used usage, n float64) profile {
	for unit, cpu := range used.cpu {
		p[unit] = append(p[unit], cpu/n)
	}
	return p
}

func (p profile) row(work string) row {
	r := row{work: work, unit: "s", lund: p[lundUnit], noGoal: true}
	for _, unit := range neighbours {
		r.rivals = append(r.rivals, rival{unit, p[unit]})
	}
	return r
}
