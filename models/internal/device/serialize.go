package device

// go-xla has C functions for the whole of PJRT's API, but Go wrappers for only a part. cgo cannot include the header of
// another module, so this file declares the calls that it needs, and the first fields of their arguments.
// PJRT adds fields only at the end, and go-xla allocates the whole struct.

/*
#include <stdlib.h>

typedef struct {
	size_t struct_size;
	void *extension_start, *executable;
	char *bytes;
	size_t size;
	void *serialized;
	void (*deleter)(void *serialized);
} serialize_args;

typedef struct {
	size_t struct_size;
	void *extension_start, *client, *bytes;
	size_t size;
	void *loaded_executable;
} deserialize_args;

typedef struct {
	size_t struct_size;
	void *extension_start, *description;
	char *kind;
	size_t size;
} kind_args;

serialize_args *new_PJRT_Executable_Serialize_Args(void);
deserialize_args *new_PJRT_Executable_DeserializeAndLoad_Args(void);
kind_args *new_PJRT_DeviceDescription_Kind_Args(void);

void *call_PJRT_Executable_Serialize(void *api, serialize_args *args);
void *call_PJRT_Executable_DeserializeAndLoad(void *api, deserialize_args *args);
void *call_PJRT_DeviceDescription_Kind(void *api, kind_args *args);

static void free_serialized(serialize_args *args) { args->deleter(args->serialized); }
*/
import "C"

import (
	"bytes"
	"reflect"
	"runtime"
	"unsafe"

	"github.com/gomlx/go-xla/pkg/pjrt"
)

//go:linkname toError github.com/gomlx/go-xla/pkg/pjrt.toError
func toError(plugin *pjrt.Plugin, failure unsafe.Pointer) error

//go:linkname newLoadedExecutable github.com/gomlx/go-xla/pkg/pjrt.newLoadedExecutable
func newLoadedExecutable(*pjrt.Plugin, *pjrt.Client, unsafe.Pointer) (*pjrt.LoadedExecutable, error)

// serialize returns a compiled program in the plugin's own format.
func serialize(client *pjrt.Client, loaded *pjrt.LoadedExecutable) ([]byte, error) {
	defer runtime.KeepAlive(loaded)
	plugin, args := client.Plugin(), C.new_PJRT_Executable_Serialize_Args()
	defer C.free(unsafe.Pointer(args))
	args.executable = handle(loaded, "executable", "wrapper", "c")
	if err := toError(plugin, C.call_PJRT_Executable_Serialize(handle(plugin, "api"), args)); err != nil {
		return nil, err
	}
	defer C.free_serialized(args)
	return bytes.Clone(unsafe.Slice((*byte)(unsafe.Pointer(args.bytes)), args.size)), nil
}

// deserialize loads what serialize returned. Like every program here, it runs on any of the client's devices.
func deserialize(client *pjrt.Client, serialized []byte) (*pjrt.LoadedExecutable, error) {
	plugin, args := client.Plugin(), C.new_PJRT_Executable_DeserializeAndLoad_Args()
	defer C.free(unsafe.Pointer(args))
	args.client, args.bytes, args.size = handle(client, "client", "c"), C.CBytes(serialized), C.size_t(len(serialized))
	defer C.free(args.bytes)
	if err := toError(plugin, C.call_PJRT_Executable_DeserializeAndLoad(handle(plugin, "api"), args)); err != nil {
		return nil, err
	}
	loaded, err := newLoadedExecutable(plugin, client, args.loaded_executable)
	if err != nil {
		return nil, err
	}
	portable := reflect.ValueOf(loaded).Elem().FieldByName("isPortable")
	*(*bool)(portable.Addr().UnsafePointer()) = true
	return loaded, nil
}

// deviceKinds returns the model of each of a client's devices, such as "NVIDIA H100 80GB HBM3".
func deviceKinds(client *pjrt.Client) (kinds []string) {
	plugin, args := client.Plugin(), C.new_PJRT_DeviceDescription_Kind_Args()
	defer C.free(unsafe.Pointer(args))
	for _, d := range client.AddressableDevices() {
		description, err := d.GetDescription()
		check(err)
		args.description = handle(description, "deviceDescription")
		check(toError(plugin, C.call_PJRT_DeviceDescription_Kind(handle(plugin, "api"), args)))
		kinds = append(kinds, C.GoStringN(args.kind, C.int(args.size)))
	}
	return kinds
}

// handle follows some private fields of go-xla to a pointer into the plugin's memory.
func handle(holder any, fields ...string) unsafe.Pointer {
	value := reflect.ValueOf(holder)
	for _, name := range fields {
		value = value.Elem().FieldByName(name)
	}
	return value.UnsafePointer()
}
