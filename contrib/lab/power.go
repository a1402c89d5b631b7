package lab

import (
	"syscall"
	"time"
)

// SecondHost is a host that can be switched off while the array goes on. Its disk lasts from boot to boot.
type SecondHost struct{ *Host }

// PowerOff shuts the host down in good order, and returns how long that took.
func (h *SecondHost) PowerOff() time.Duration {
	h.t.Helper()
	return h.shutDown("poweroff")
}

// Reboot shuts the host down in good order and boots it.
func (h *SecondHost) Reboot() {
	h.t.Helper()
	h.shutDown("reboot")
	h.Boot()
}

func (h *SecondHost) shutDown(how string) time.Duration {
	h.t.Helper()
	began := time.Now()
	h.start(Command{Args: []string{"systemctl", how}})
	defer h.guest.kill()
	select {
	case <-h.guest.exited:
	case <-time.After(bootTimeout):
		h.t.Fatalf("%s: still running %s after %s; its console:\n%s", h.guest.name, bootTimeout, how, h.guest.console())
	}
	return time.Since(began)
}

// PowerLoss stops the host at once. What it had not written to its disk is lost.
func (h *SecondHost) PowerLoss() { h.guest.kill() }

// Boot starts a host that is off. It returns once commands can run, which may be before all units have started.
func (h *SecondHost) Boot() {
	h.t.Helper()
	if h.guest.running() {
		h.t.Fatalf("%s is already running", h.guest.name)
	}
	if err := h.guest.boot(); err != nil {
		h.t.Fatalf("%s: %v; its console:\n%s", h.guest.name, err, h.guest.console())
	}
}

// Freeze stops the host's CPU, as a hypervisor might.
func (h *SecondHost) Freeze() {
	h.t.Helper()
	h.signal(syscall.SIGSTOP)
}

// Thaw lets a frozen host go on.
func (h *SecondHost) Thaw() {
	h.t.Helper()
	h.signal(syscall.SIGCONT)
}

func (h *SecondHost) signal(sig syscall.Signal) {
	h.t.Helper()
	if err := h.guest.qemu.Signal(sig); err != nil {
		h.t.Fatalf("%s: %v", h.guest.name, err)
	}
}

// revive makes the host answer again, for the end of the scene.
func (h *SecondHost) revive() {
	if h.guest.running() {
		h.Thaw()
	} else {
		h.Boot()
	}
}

// TerminalSocket returns the Unix socket at the other end of the guest's /dev/ttyS1.
func (h *Host) TerminalSocket() string { return h.guest.path("terminal") }
