package lab

import (
	"errors"
	"fmt"
	"net"
	"net/rpc"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"syscall"
	"time"

	"github.com/lund-storage/lund/contrib/lab/wire"
)

// Deadlines only end what would otherwise hang, so they allow for emulation on a busy machine.
const (
	bootTimeout = 5 * time.Minute
	callTimeout = 3 * time.Minute
)

// machine is a guest's identity.
type machine struct {
	name   string
	number int // the last part of its addresses; the array has 1
	cpus   int
	memory string
}

var (
	mainHost   = machine{name: "main", number: 2, cpus: 2, memory: "2G"}
	secondHost = machine{name: "second", number: 3, cpus: 1, memory: "1G"}
)

func (m machine) initiator() string { return "iqn.2026-01.org.example.host:" + m.name }

// guest is one virtual machine, through all its boots.
type guest struct {
	machine
	lab *Lab
	deb []byte // installed at the first boot; may be nil

	qemu   *os.Process
	exited chan struct{} // closed when QEMU has ended
	agent  *rpc.Client
}

// newGuest boots a machine from a fresh disk and installs a package, unless that is nil.
func (l *Lab) newGuest(m machine, deb []byte) (*guest, error) {
	began := time.Now()
	g := &guest{machine: m, lab: l, deb: deb}
	if err := g.create(); err != nil {
		g.discard()
		return nil, fmt.Errorf("guest %s: %w\nits console:\n%s", m.name, err, g.console())
	}
	progress.Printf("guest %s is up after %s", m.name, time.Since(began).Round(time.Second))
	return g, nil
}

func (g *guest) create() error {
	initramfs, err := g.lab.initramfs(g.machine)
	if err != nil {
		return err
	}
	if err := os.WriteFile(g.path("initramfs"), initramfs, 0o600); err != nil {
		return err
	}
	if g.machine == secondHost {
		// QEMU's own snapshot would be lost with the power.
		cp := exec.Command("cp", "--reflink=auto", "--sparse=auto", filepath.Join(g.lab.image, "disk"), g.path("disk"))
		if out, err := cp.CombinedOutput(); err != nil {
			return fmt.Errorf("cannot copy the disk: %w: %s", err, out)
		}
	}
	if err := g.boot(); err != nil {
		return err
	}
	script := "systemctl is-system-running --wait || { systemctl --failed; exit 1; }"
	if g.deb != nil {
		deb := wire.Edit{Verb: wire.Write, Path: PackagePath, Data: g.deb, Mode: 0o644}
		if err := g.call("Edit", wire.Edits{List: []wire.Edit{deb}}, nil); err != nil {
			return err
		}
		script += "; apt install --yes " + PackagePath
	}
	// The sync makes the set-up outlast a power loss.
	out, err := g.shell(script + " && sync")
	if err == nil && out.Code != 0 {
		err = fmt.Errorf("cannot set up:\n%s%s", out.Stdout, out.Stderr)
	}
	return err
}

// PackagePath is where a guest keeps the package that it installed.
const PackagePath = "/var/tmp/lund.deb"

func (g *guest) path(file string) string { return filepath.Join(g.lab.dir, g.name+"."+file) }

func (g *guest) console() string {
	text, _ := os.ReadFile(g.path("console")) // missing if QEMU never ran
	return lastLines(string(text), 60)
}

// boot starts QEMU and waits for the agent.
func (g *guest) boot() error {
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: g.path("agent")})
	if err != nil {
		return err
	}
	defer listener.Close()
	if err := g.startQEMU(); err != nil {
		return err
	}
	go func(exited <-chan struct{}) {
		<-exited
		listener.Close()
	}(g.exited)

	deadline := time.Now().Add(bootTimeout)
	if err := listener.SetDeadline(deadline); err != nil {
		return err
	}
	conn, err := listener.Accept()
	if err != nil {
		return fmt.Errorf("QEMU did not start: %w", err)
	}
	err = conn.SetDeadline(deadline)
	if err == nil {
		_, err = conn.Read(make([]byte, 1))
	}
	if err != nil {
		conn.Close()
		return fmt.Errorf("the agent did not start: %w", err)
	}
	g.agent = rpc.NewClient(conn)
	return conn.SetDeadline(time.Time{})
}

func (g *guest) startQEMU() error {
	console, err := os.OpenFile(g.path("console"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer console.Close()
	cmd := exec.Command(filepath.Join(g.lab.image, "qemu", "run"), g.qemuArgs()...)
	cmd.Dir = g.lab.dir
	cmd.Stdout, cmd.Stderr = console, console
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}

	started, exited := make(chan error), make(chan struct{})
	go func() {
		defer close(exited)
		// Pdeathsig fires when the parent thread ends, not the process, so keep this one.
		runtime.LockOSThread()
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait() // the console says why
		}
	}()
	if err := <-started; err != nil {
		return err
	}
	g.qemu, g.exited = cmd.Process, exited
	return nil
}

func (g *guest) qemuArgs() []string {
	// Address randomization defeats the emulator's translation cache: processes start five times slower with it.
	const kernel = "console=ttyS0 quiet panic=-1 net.ifnames=0 norandmaps nokaslr init_on_alloc=0 mitigations=off " +
		"no_timer_check tsc=reliable cryptomgr.notests apparmor=0 systemd.show_status=auto"
	args := append(accelerator(),
		"-nodefaults", "-no-user-config", "-display", "none",
		"-no-reboot", // so that every boot begins a new conversation with the agent
		"-smp", fmt.Sprint(g.cpus), "-m", g.memory,
		"-kernel", filepath.Join(g.lab.image, "kernel"), "-initrd", g.path("initramfs"), "-append", kernel,
		"-serial", "stdio",
		"-serial", "unix:"+g.name+".terminal,server=on,wait=off",
		"-chardev", "socket,id=agent,path="+g.name+".agent",
		"-device", "virtio-serial", "-device", "virtserialport,chardev=agent,nr=1",
	)
	disk, server := g.path("disk"), "off"
	if g.machine == mainHost {
		disk, server = filepath.Join(g.lab.image, "disk")+",snapshot=on", "on"
	}
	args = append(args, "-drive", "if=virtio,format=raw,cache=unsafe,file="+disk)
	for n := 1; n <= Networks; n++ {
		args = append(args,
			"-netdev", fmt.Sprintf("stream,id=net%d,server=%s,addr.type=unix,addr.path=net%[1]d", n, server),
			"-device", fmt.Sprintf("virtio-net-pci,netdev=net%d,romfile=,mac=02:00:00:01:%02[1]d:%02d", n, g.number))
	}
	return append(args, g.lab.devices...)
}

// accelerator chooses KVM only where the CPU admits to it: in some virtual machines /dev/kvm opens, but guests hang.
func accelerator() []string {
	choice := os.Getenv("LUND_LAB_ACCEL")
	if choice == "" {
		cpus, _ := os.ReadFile("/proc/cpuinfo")
		if regexp.MustCompile(`\b(vmx|svm)\b`).Match(cpus) && syscall.Access("/dev/kvm", 6) == nil {
			choice = "kvm"
		}
	}
	if choice == "kvm" {
		return []string{"-accel", "kvm", "-cpu", "host"}
	}
	// Newer CPU models make the C library choose vector code, which is slow to emulate.
	// With RDRAND the kernel's random numbers are ready at once.
	return []string{"-accel", "tcg,thread=multi,tb-size=1024", "-cpu", "Nehalem,+rdrand"}
}

func (g *guest) running() bool {
	select {
	case <-g.exited:
		return false
	default:
		return g.qemu != nil
	}
}

// kill pulls the plug.
func (g *guest) kill() {
	if g.qemu != nil {
		_ = g.qemu.Kill() // it may have ended already
		<-g.exited
	}
	if g.agent != nil {
		g.agent.Close()
	}
}

func (g *guest) discard() {
	g.kill()
	for _, file := range []string{"disk", "initramfs"} {
		_ = os.Remove(g.path(file)) // the next lab clears the directory anyway
	}
}

var errNoAnswer = errors.New("no answer")

func (g *guest) call(method string, args, reply any) error {
	return g.callWithin(callTimeout, method, args, reply)
}

func (g *guest) callWithin(limit time.Duration, method string, args, reply any) error {
	// Sending blocks too, if the guest has stopped reading.
	result, agent := make(chan error, 1), g.agent
	go func() { result <- agent.Call("Agent."+method, args, reply) }()
	select {
	case err := <-result:
		return err
	case <-time.After(limit):
		return fmt.Errorf("%w within %s", errNoAnswer, limit)
	}
}

// shell runs a script outside any scene.
func (g *guest) shell(script string) (wire.Output, error) {
	var id wire.ID
	if err := g.call("Start", wire.Command{Args: []string{"sh", "-c", script}}, &id); err != nil {
		return wire.Output{}, err
	}
	var out wire.Output
	if err := g.call("Wait", id, &out); err != nil {
		return wire.Output{}, err
	}
	return out, nil
}

func lastLines(text string, n int) string {
	lines := strings.Split(strings.TrimSpace(text), "\n")
	return strings.Join(lines[max(0, len(lines)-n):], "\n")
}
