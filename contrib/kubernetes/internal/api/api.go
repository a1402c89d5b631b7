// Package api connects the programs to the Kubernetes API.
package api

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	core "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	typed "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/record"
	"k8s.io/klog/v2"
)

// Namespace is where the manifests put what the programs keep in the cluster.
const Namespace = "lund"

// Timeout bounds one request. An API server that takes longer is as good as away.
const Timeout = 10 * time.Second

// Connect reads a kubeconfig, and no other. It also sends client-go's messages to log.
func Connect(kubeconfig string, log *slog.Logger) (kubernetes.Interface, error) {
	klog.SetSlogLogger(log)
	rules := &clientcmd.ClientConfigLoadingRules{ExplicitPath: kubeconfig}
	file, err := rules.Load()
	if err != nil {
		return nil, fmt.Errorf("cannot read %s: %w", kubeconfig, err)
	}
	config, err := clientcmd.NewDefaultClientConfig(*file, nil).ClientConfig()
	if err != nil {
		return nil, fmt.Errorf("cannot use %s: %w", kubeconfig, err)
	}
	// A node has up to 110 pods, and client-go's 5 requests a second would add a minute to their move.
	config.QPS = 100
	config.Burst = 200
	return kubernetes.NewForConfig(config)
}

// Recorder writes Events in the background, until ctx ends.
func Recorder(ctx context.Context, kube kubernetes.Interface, component, host string) record.EventRecorder {
	broadcaster := record.NewBroadcaster(record.WithContext(ctx))
	broadcaster.StartRecordingToSink(&typed.EventSinkImpl{Interface: kube.CoreV1().Events("")})
	return broadcaster.NewRecorder(scheme.Scheme, core.EventSource{Component: component, Host: host})
}
