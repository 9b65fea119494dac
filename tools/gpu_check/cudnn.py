"""cuDNN's own description of the first GPU. The numbers are those of cudnn_graph.h."""

from ctypes import CDLL, byref, c_int32, c_int64, c_void_p, create_string_buffer

from .nvidia import call

FIRST_WITH_DEVICE_PROPERTIES = (9, 8)

_DEVICEPROP_DESCRIPTOR = 38
_DEVICE_ID, _JSON_REPRESENTATION = 2700, 2702
_INT32, _CHAR = 23, 24


def device_properties(library: CDLL) -> str:
    descriptor = c_void_p()
    call(library.cudnnBackendCreateDescriptor, _DEVICEPROP_DESCRIPTOR, byref(descriptor))
    device = c_int32(0)
    call(
        library.cudnnBackendSetAttribute, descriptor, _DEVICE_ID, _INT32, c_int64(1), byref(device)
    )
    call(library.cudnnBackendFinalize, descriptor)

    size = c_int64()
    query = library.cudnnBackendGetAttribute, descriptor, _JSON_REPRESENTATION, _CHAR
    call(*query, c_int64(0), byref(size), None)
    text = create_string_buffer(size.value + 1)
    call(*query, c_int64(size.value), byref(size), text)
    call(library.cudnnBackendDestroyDescriptor, descriptor)
    return text.value.decode()
