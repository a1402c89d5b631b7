package kubernetes

import (
	_ "embed" // for the script
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/lund-storage/lund/contrib/lab"
)

// image is the only one that the nodes have.
const image = "localhost/busybox:lab"

//go:embed writer.sh
var writerScript string

// Pod keeps counting into a file on its volume, and ends at the first error. It is never restarted.
type Pod struct {
	Name, UID string

	scene *Scene
	node  *lab.Host
}

// NewPod creates a pod on the main node with one volume, called "data", and does not wait for it. The source is such as {"flexVolume": ...}.
func (s *Scene) NewPod(name string, source Object) *Pod {
	s.t.Helper()
	return s.NewScriptPod(name, source, Object{"volumeMounts": []Object{{"name": "data", "mountPath": "/data"}}}, writerScript)
}

// NewScriptPod is NewPod with other fields for the container, and another script, whose $1 is the pod's name.
func (s *Scene) NewScriptPod(name string, source, container Object, script string) *Pod {
	s.t.Helper()
	volume := Object{"name": "data"}
	maps.Copy(volume, source)
	maps.Copy(container, Object{"name": "writer", "image": image, "command": []string{"sh", "-c", script, "sh", name}})
	s.Apply("Pod", name, Object{"spec": Object{
		"hostNetwork":   true,
		"restartPolicy": "Never",
		"nodeSelector":  Object{"kubernetes.io/hostname": s.Host.Name()},
		"volumes":       []Object{volume},
		"containers":    []Object{container},
	}})
	return &Pod{Name: name, UID: s.Kubectl("get", "pod", name, "--output=jsonpath={.metadata.uid}"), scene: s, node: s.Host}
}

// PodOn waits for the scheduler to put a pod of that name on a node. Its container must be called "writer".
func (s *Scene) PodOn(node *lab.Host, name string) *Pod {
	s.t.Helper()
	p := &Pod{Name: name, scene: s, node: node}
	s.Within(patience, name+" to be on "+node.Name(), func() error {
		p.UID = s.Kubectl("get", "pods", "--field-selector=metadata.name="+name+",spec.nodeName="+node.Name(), "--output=jsonpath={.items[*].metadata.uid}")
		if p.UID == "" {
			time.Sleep(time.Second) // kubectl is dear, and the guests need the CPU
			return errors.New("it is not")
		}
		return nil
	})
	return p
}

// Phase is such as "Pending" or "Running".
func (p *Pod) Phase() string {
	p.scene.t.Helper()
	return p.scene.Kubectl("get", "pod", p.Name, "--output=jsonpath={.status.phase}")
}

// output returns the lines that the pod has printed, and fails the test if one is an error.
// It reads the node's file, as the API server has no way to reach kubelet.
func (p *Pod) output() (lines []string) {
	s := p.scene
	s.t.Helper()
	for _, file := range p.node.Glob("/var/log/pods/*_" + p.UID + "/writer/*.log") {
		for line := range strings.Lines(file.Data) {
			if _, text, ok := strings.Cut(line, " stderr F "); ok {
				s.t.Fatalf("the pod %s saw an error: %s", p.Name, text)
			}
			if _, text, ok := strings.Cut(line, " stdout F "); ok {
				lines = append(lines, strings.TrimSpace(text))
			}
		}
	}
	return lines
}

// Printed returns what the pod has printed.
func (p *Pod) Printed() string {
	p.scene.t.Helper()
	return strings.Join(p.output(), "\n")
}

// Written returns the last number that the pod has been told is on its disk.
func (p *Pod) Written() (n int) {
	p.scene.t.Helper()
	for _, line := range p.output() {
		_, _ = fmt.Sscanf(line, "wrote %d", &n) // other lines leave it alone
	}
	return n
}

// WaitForStart waits until the pod has written at all, and returns how far it has counted.
func (p *Pod) WaitForStart() (n int) {
	p.scene.t.Helper()
	p.scene.Within(patience, "the pod "+p.Name+" to start writing", func() error {
		n = p.Written()
		if n == 0 {
			return errors.New("it has written nothing")
		}
		return nil
	})
	return n
}

// WaitForProgress waits for a write that begins after this call, and returns how far the pod has counted.
func (p *Pod) WaitForProgress() (n int) {
	p.scene.t.Helper()
	before := p.WaitForStart()
	p.scene.Within(patience, "the pod "+p.Name+" to write", func() error {
		n = p.Written()
		if n < before+2 {
			return fmt.Errorf("it has written %d times", n)
		}
		return nil
	})
	return n
}

// Found returns what other pods had written to the volume when this one started, by their names, such as "1 2 3".
func (p *Pod) Found() map[string]string {
	p.scene.t.Helper()
	found := map[string]string{}
	for _, line := range p.output() {
		if rest, ok := strings.CutPrefix(line, "found "); ok {
			name, numbers, _ := strings.Cut(rest, " ")
			found[name] = numbers
		}
	}
	return found
}

// Mount is a mount as the node's kernel shows it.
type Mount struct {
	ID        string
	Device    string // such as "254:0"
	Directory string
}

// Mounts returns the node's mounts for this pod.
func (p *Pod) Mounts() (mounts []Mount) {
	p.scene.t.Helper()
	for line := range strings.Lines(p.node.ReadFile("/proc/1/mountinfo")) {
		if f := strings.Fields(line); strings.HasPrefix(f[4], p.directory()+"/") {
			mounts = append(mounts, Mount{ID: f[0], Device: f[2], Directory: f[4]})
		}
	}
	return mounts
}

func (p *Pod) directory() string { return "/var/lib/kubelet/pods/" + p.UID }

// Delete asks for the pod's deletion, and does not wait. The flags are kubectl's.
func (p *Pod) Delete(flags ...string) {
	p.scene.t.Helper()
	p.scene.Kubectl(append([]string{"delete", "pod", p.Name, "--wait=false"}, flags...)...)
}

// WaitGone waits until neither the API server nor the node has anything of the pod.
func (p *Pod) WaitGone() {
	s := p.scene
	s.t.Helper()
	s.Within(patience, "the pod "+p.Name+" to leave the node", func() error {
		if len(p.node.Glob(p.directory())) > 0 {
			return fmt.Errorf("kubelet still has its directory, with the mounts %v", p.Mounts())
		}
		return nil
	})
	s.Until("the pod "+p.Name+" to leave the API", func() bool {
		return s.Kubectl("get", "pod", p.Name, "--ignore-not-found", "--output=jsonpath={.metadata.uid}") != p.UID
	})
}
