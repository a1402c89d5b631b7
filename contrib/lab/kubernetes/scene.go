package kubernetes

import (
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/lund-storage/lund/contrib/lab"
)

// patience is longer than the lab's. It allows for a try that kubelet gives up after two minutes, as when
// several volumes are encrypted on one emulated CPU, and for its pause of up to two minutes before the next.
const patience = 5 * time.Minute

// Object is a Kubernetes object, or a part of one.
type Object map[string]any

// String returns the object as JSON.
func (o Object) String() string {
	text, err := json.Marshal(o)
	if err != nil {
		panic(err)
	}
	return string(text)
}

// Scene is a scene of the lab whose main host is a ready node, with a namespace of its own.
type Scene struct {
	*lab.Scene
	// Namespace holds the scene's objects.
	Namespace string

	t     lab.T
	plane *controlPlane
}

// Begin starts a scene. Its end deletes the pods, and waits for kubelet to let them go.
func (c *Cluster) Begin(t lab.T) *Scene {
	t.Helper()
	c.scenes++
	s := &Scene{Scene: c.lab.Begin(t), Namespace: fmt.Sprint("scene", c.scenes), t: t, plane: c.plane}
	if !isPrepared(s.Host) {
		// The guest may replace one that a scene left unfit, and must not inherit its pods.
		s.Kubectl("delete", "statefulsets,pods,nodes", "--all", "--all-namespaces", "--force")
		s.prepare(s.Host)
		s.join(s.Host)
	}
	s.Kubectl("create", "namespace", s.Namespace)
	s.Defer(func() {
		if t.Failed() {
			t.Logf("the state of the cluster:\n%s\n%s", s.Kubectl("get", "nodes,pods"), s.Kubectl("events"))
		}
		s.deletePods()
		s.Kubectl("delete", "persistentvolumeclaims,persistentvolumes", "--all")
	})
	return s
}

func (s *Scene) deletePods() {
	s.t.Helper()
	s.Kubectl("delete", "statefulsets,pods", "--all", fmt.Sprint("--timeout=", patience))
	s.Kubectl("delete", "pods", "--all", fmt.Sprint("--timeout=", patience))
}

// Kubectl runs a command in the scene's namespace that has to succeed, and returns its output.
func (s *Scene) Kubectl(args ...string) string {
	s.t.Helper()
	return s.kubectl("", args...)
}

// Apply creates or changes an object of the core API.
func (s *Scene) Apply(kind, name string, fields Object) {
	s.t.Helper()
	fields["apiVersion"], fields["kind"], fields["metadata"] = "v1", kind, Object{"name": name}
	s.kubectl(fields.String(), "apply", "--server-side", "--filename=-")
}

// ApplyText applies manifests as an administrator would.
func (s *Scene) ApplyText(manifests string) {
	s.t.Helper()
	if _, err := s.plane.kubectl(manifests, "apply", "--filename=-"); err != nil {
		s.t.Fatalf("%v", err)
	}
}

// Events returns "Reason: message" for each Event about an object in the scene's namespace.
func (s *Scene) Events(kind, name string) string {
	s.t.Helper()
	return s.Kubectl("get", "events", "--field-selector=involvedObject.kind="+kind+",involvedObject.name="+name,
		`--output=jsonpath={range .items[*]}{.reason}: {.message}{"\n"}{end}`)
}

// WaitForEvent waits until an object has an Event with a reason, and returns its Events.
func (s *Scene) WaitForEvent(kind, name, reason string) (events string) {
	s.t.Helper()
	s.Within(patience, "the event "+reason+" of "+name, func() error {
		events = s.Events(kind, name)
		if !strings.Contains("\n"+events, "\n"+reason+": ") {
			return fmt.Errorf("it has:\n%s", events)
		}
		return nil
	})
	return events
}

func (s *Scene) kubectl(stdin string, args ...string) string {
	s.t.Helper()
	out, err := s.plane.kubectl(stdin, append([]string{"--namespace=" + s.Namespace}, args...)...)
	if err != nil {
		s.t.Fatalf("%v", err)
	}
	return out
}

// StopKubelet stops kubelet, until the end of the scene at most. Containers go on running.
func (s *Scene) StopKubelet() {
	s.t.Helper()
	s.Defer(s.StartKubelet)
	s.Host.Must("systemctl", "stop", "kubelet")
}

// StartKubelet undoes StopKubelet.
func (s *Scene) StartKubelet() {
	s.t.Helper()
	s.Host.Must("systemctl", "start", "kubelet")
}
