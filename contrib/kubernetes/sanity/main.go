// Command sanity runs csi-sanity against the installed lund-csi, in a guest of the lab. It is not shipped.
//
// The specs that mount need a controller on the driver's own socket. So this serves one, which hands
// out a prepared LUN, and passes all else on to the driver unchanged.
package main

import (
	"context"
	"encoding/json"
	"flag"
	"log"
	"net"
	"os"
	"path/filepath"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/kubernetes-csi/csi-test/v5/pkg/sanity"
	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/types/known/emptypb"
)

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	config := sanity.NewTestConfig()
	socket := flag.String("socket", "", "the driver's")
	attributes := flag.String("attributes", "", "of the LUN, as JSON")
	flag.Int64Var(&config.TestVolumeExpandSize, "size", 0, "of the LUN")
	flag.StringVar(&config.TestVolumeAccessType, "access", "mount", "mount or block")
	flag.Parse()
	var lun controller
	if err := json.Unmarshal([]byte(*attributes), &lun.attributes); err != nil {
		return err
	}
	dir, err := os.MkdirTemp("/var/lib", "sanity")
	if err != nil {
		return err
	}
	defer os.Remove(dir)
	driver, err := grpc.NewClient("unix://"+*socket, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return err
	}
	listener, err := net.Listen("unix", filepath.Join(dir, "socket"))
	if err != nil {
		return err
	}
	server := grpc.NewServer(grpc.UnknownServiceHandler(relay(driver)))
	defer server.Stop()
	spec.RegisterControllerServer(server, lun)
	go server.Serve(listener) //nolint:errcheck // the specs fail if it does

	config.Address = "unix://" + listener.Addr().String()
	config.TargetPath = filepath.Join(dir, "pod")
	config.StagingPath = filepath.Join(dir, "staging")
	config.TestVolumeSize = config.TestVolumeExpandSize / 2
	defer sanity.GinkgoTest(&config).Finalize()
	gomega.RegisterFailHandler(ginkgo.Fail)
	suite, reporter := ginkgo.GinkgoConfiguration()
	suite.SkipStrings = []string{`\[Controller Server\]`, `\[GroupController `}
	reporter.NoColor = true
	ginkgo.RunSpecs(exit{}, "csi-sanity", suite, reporter)
	return nil
}

type exit struct{}

func (exit) Fail() { os.Exit(1) }

// relay needs to know no message: an empty one keeps the fields that it does not know.
func relay(driver *grpc.ClientConn) grpc.StreamHandler {
	return func(_ any, stream grpc.ServerStream) error {
		var request, reply emptypb.Empty
		method, _ := grpc.MethodFromServerStream(stream)
		if err := stream.RecvMsg(&request); err != nil {
			return err
		}
		if method == spec.Identity_GetPluginCapabilities_FullMethodName {
			return addController(driver, stream)
		}
		if err := driver.Invoke(stream.Context(), method, &request, &reply); err != nil {
			return err
		}
		return stream.SendMsg(&reply)
	}
}

func addController(driver *grpc.ClientConn, stream grpc.ServerStream) error {
	reply, err := spec.NewIdentityClient(driver).GetPluginCapabilities(stream.Context(), &spec.GetPluginCapabilitiesRequest{})
	if err != nil {
		return err
	}
	service := &spec.PluginCapability_Service{Type: spec.PluginCapability_Service_CONTROLLER_SERVICE}
	reply.Capabilities = append(reply.Capabilities, &spec.PluginCapability{Type: &spec.PluginCapability_Service_{Service: service}})
	return stream.SendMsg(reply)
}

// controller gives every volume the same LUN, as the specs use one at a time.
type controller struct {
	spec.UnimplementedControllerServer
	attributes map[string]string
}

func (controller) ControllerGetCapabilities(context.Context, *spec.ControllerGetCapabilitiesRequest) (*spec.ControllerGetCapabilitiesResponse, error) {
	rpc := &spec.ControllerServiceCapability_RPC{Type: spec.ControllerServiceCapability_RPC_CREATE_DELETE_VOLUME}
	return &spec.ControllerGetCapabilitiesResponse{Capabilities: []*spec.ControllerServiceCapability{
		{Type: &spec.ControllerServiceCapability_Rpc{Rpc: rpc}},
	}}, nil
}

func (c controller) CreateVolume(_ context.Context, r *spec.CreateVolumeRequest) (*spec.CreateVolumeResponse, error) {
	return &spec.CreateVolumeResponse{Volume: &spec.Volume{VolumeId: r.GetName(), VolumeContext: c.attributes}}, nil
}

func (controller) DeleteVolume(context.Context, *spec.DeleteVolumeRequest) (*spec.DeleteVolumeResponse, error) {
	return &spec.DeleteVolumeResponse{}, nil
}
