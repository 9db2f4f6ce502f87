// Compiles only if python/src/xla/ffi.h agrees with the header in jaxlib.
#include "xla/ffi.h"
#include "xla/ffi/api/c_api.h"

using namespace sternway::xla;

#define SAME_FIELD(Ours, ours, Theirs, theirs)                                \
  static_assert(offsetof(Ours, ours) == offsetof(XLA_FFI_##Theirs, theirs) && \
                sizeof(Ours::ours) == sizeof(XLA_FFI_##Theirs::theirs))
#define SAME_VALUE(ours, theirs) static_assert(static_cast<int>(ours) == XLA_FFI_##theirs)

static_assert(kMajorVersion == XLA_FFI_API_MAJOR && kMinorVersion <= XLA_FFI_API_MINOR);
SAME_FIELD(Extension, type, Extension_Base, type);
SAME_FIELD(Extension, next, Extension_Base, next);
SAME_FIELD(Header, size, Buffer, struct_size);
SAME_FIELD(Header, extensions, Buffer, extension_start);
SAME_FIELD(Version, major, Api_Version, major_version);
SAME_FIELD(Version, minor, Api_Version, minor_version);
SAME_FIELD(Metadata, version, Metadata, api_version);
SAME_FIELD(Metadata, traits, Metadata, traits);
SAME_FIELD(MetadataExtension, metadata, Metadata_Extension, metadata);
SAME_FIELD(Buffer, type, Buffer, dtype);
SAME_FIELD(Buffer, data, Buffer, data);
SAME_FIELD(Buffer, rank, Buffer, rank);
SAME_FIELD(Buffer, shape, Buffer, dims);
SAME_FIELD(Buffers, count, Args, size);
SAME_FIELD(Buffers, buffers, Args, args);
SAME_FIELD(Buffers, count, Rets, size);
SAME_FIELD(Buffers, buffers, Rets, rets);
SAME_FIELD(String, length, ByteSpan, len);
SAME_FIELD(Scalar, value, Scalar, value);
SAME_FIELD(Array, length, Array, size);
SAME_FIELD(Array, data, Array, data);
SAME_FIELD(Dictionary, count, Attrs, size);
SAME_FIELD(Dictionary, types, Attrs, types);
SAME_FIELD(Dictionary, names, Attrs, names);
SAME_FIELD(Dictionary, values, Attrs, attrs);
SAME_FIELD(NewError, message, Error_Create_Args, message);
SAME_FIELD(NewError, code, Error_Create_Args, errc);
SAME_FIELD(ErrorHandle, error, Error_Destroy_Args, error);
SAME_FIELD(Query<void*>, context, Stream_Get_Args, ctx);
SAME_FIELD(Query<void*>, answer, Stream_Get_Args, stream);
SAME_FIELD(Query<int32_t>, answer, DeviceOrdinal_Get_Args, device_ordinal);
SAME_FIELD(Api, version, Api, api_version);
SAME_FIELD(Api, create_error, Api, XLA_FFI_Error_Create);
SAME_FIELD(Api, destroy_error, Api, XLA_FFI_Error_Destroy);
SAME_FIELD(Api, get_stream, Api, XLA_FFI_Stream_Get);
SAME_FIELD(Api, get_device_index, Api, XLA_FFI_DeviceOrdinal_Get);
SAME_FIELD(CallFrame, api, CallFrame, api);
SAME_FIELD(CallFrame, context, CallFrame, ctx);
SAME_FIELD(CallFrame, operands, CallFrame, args);
SAME_FIELD(CallFrame, results, CallFrame, rets);
SAME_FIELD(CallFrame, attributes, CallFrame, attrs);
SAME_VALUE(ExtensionType::metadata, Extension_Metadata);
SAME_VALUE(ErrorCode::invalid_argument, Error_Code_INVALID_ARGUMENT);
SAME_VALUE(ErrorCode::resource_exhausted, Error_Code_RESOURCE_EXHAUSTED);
SAME_VALUE(ErrorCode::internal, Error_Code_INTERNAL);
SAME_VALUE(AttributeType::array, AttrType_ARRAY);
SAME_VALUE(AttributeType::dictionary, AttrType_DICTIONARY);
SAME_VALUE(AttributeType::scalar, AttrType_SCALAR);
SAME_VALUE(AttributeType::string, AttrType_STRING);
