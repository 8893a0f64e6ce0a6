//! The structs and constants of CUDA that umtrace reads or passes to the driver. Each names its counterpart in the
//! headers, and a test has the C compiler compare them.

use crate::memory::Plain;

/// Declares the leading fields of C structs. The size in brackets is that of the whole, where arrays of it are read.
macro_rules! structs {
    ($($(#[$doc:meta])* $name:ident = $c:literal $([$size:literal])? { $($field:ident: $type:ty = $member:literal,)* })*) => {
        $(
            $(#[$doc])*
            #[repr(C)]
            #[derive(Clone, Copy, Default)]
            pub struct $name { $(pub $field: $type,)* }
            // SAFETY: every field is an integer, or made of integers.
            unsafe impl Plain for $name {}
            $(const _: () = assert!(size_of::<$name>() == $size);)?
        )*

        #[cfg(test)]
        pub(crate) const LAYOUT_FACTS: &[(&str, usize)] = &[$(
            $((concat!("sizeof(", $c, ")"), $size),)?
            $((concat!("offsetof(", $c, ", ", $member, ")"), std::mem::offset_of!($name, $field)),)*
        )*];

        /// Of each field, which may stand for several members.
        #[cfg(test)]
        pub(crate) const FIELD_SIZES: &[(&str, usize)] = &[$($(
            (concat!("sizeof(((", $c, "*)0)->", $member, ")"), size_of::<$type>()),
        )*)*];
    };
}

macro_rules! constants {
    ($($name:ident: $type:ty = $value:literal, $c:literal;)*) => {
        $(pub const $name: $type = $value;)*

        #[cfg(test)]
        pub(crate) const CONSTANT_FACTS: &[(&str, i64)] = &[$(($c, $value),)*];
    };
}

structs! {
    Location = "CUmemLocation" [8] {
        kind: u32 = "type",
        id: i32 = "id",
    }
    Access = "CUmemAccessDesc" [12] {
        location: Location = "location",
        flags: u32 = "flags",
    }
    /// `CUmemAllocationProp` starts the same way.
    BackingProperties = "CUmemPoolProps" {
        kind: u32 = "allocType",
        _handle_types: u32 = "handleTypes",
        location: Location = "location",
    }
    MappingProperties = "CUmemAllocationProp" [32] {
        kind: u32 = "type",
        handle_types: u32 = "requestedHandleTypes",
        location: Location = "location",
        win32_metadata: u64 = "win32HandleMetaData",
        compression: u8 = "allocFlags.compressionType",
        for_rdma: u8 = "allocFlags.gpuDirectRDMACapable",
        usage: u16 = "allocFlags.usage",
        reserved: [u8; 4] = "allocFlags.reserved",
    }
    Array2d = "CUDA_ARRAY_DESCRIPTOR" {
        width: u64 = "Width",
        height: u64 = "Height",
        format: u32 = "Format",
        channels: u32 = "NumChannels",
    }
    Array3d = "CUDA_ARRAY3D_DESCRIPTOR" [40] {
        width: u64 = "Width",
        height: u64 = "Height",
        depth: u64 = "Depth",
        format: u32 = "Format",
        channels: u32 = "NumChannels",
        _flags: u32 = "Flags",
    }
    Side2d = "CUDA_MEMCPY2D" {
        x: u64 = "srcXInBytes",
        y: u64 = "srcY",
        memory: u32 = "srcMemoryType",
        host: u64 = "srcHost",
        device: u64 = "srcDevice",
        array: u64 = "srcArray",
        pitch: u64 = "srcPitch",
    }
    Copy2d = "CUDA_MEMCPY2D" [128] {
        source: Side2d = "srcXInBytes",
        target: Side2d = "dstXInBytes",
        width: u64 = "WidthInBytes",
        height: u64 = "Height",
    }
    /// `context` is reserved in a copy that is not between peers.
    Side3d = "CUDA_MEMCPY3D_PEER" {
        origin: [u64; 3] = "srcXInBytes",
        _level: u64 = "srcLOD",
        memory: u32 = "srcMemoryType",
        host: u64 = "srcHost",
        device: u64 = "srcDevice",
        array: u64 = "srcArray",
        context: u64 = "srcContext",
        pitch: u64 = "srcPitch",
        rows: u64 = "srcHeight",
    }
    Copy3d = "CUDA_MEMCPY3D" [200] {
        source: Side3d = "srcXInBytes",
        target: Side3d = "dstXInBytes",
        extent: [u64; 3] = "WidthInBytes",
    }
    /// A union: an array's `geometry` is its offset, and a pointer's starts with its row length and layer height.
    BatchOperand = "CUmemcpy3DOperand" [40] {
        kind: u32 = "type",
        base: u64 = "op.ptr.ptr",
        geometry: [u64; 3] = "op.array.offset",
    }
    BatchCopy3d = "CUDA_MEMCPY3D_BATCH_OP" [112] {
        source: BatchOperand = "src",
        target: BatchOperand = "dst",
        extent: [u64; 3] = "extent",
        source_order: u32 = "srcAccessOrder",
    }
    CopyAttributes = "CUmemcpyAttributes" [24] {
        source_order: u32 = "srcAccessOrder",
        _hints: [Location; 2] = "srcLocHint",
        _flags: u32 = "flags",
    }
    LaunchConfig = "CUlaunchConfig" {
        grid: [u32; 3] = "gridDimX",
        block: [u32; 3] = "blockDimX",
        shared_bytes: u32 = "sharedMemBytes",
        stream: u64 = "hStream",
        attributes: u64 = "attrs",
        attribute_count: u32 = "numAttrs",
    }
    LaunchAttribute = "CUlaunchAttribute" [72] {
        id: u32 = "id",
        value: [u64; 8] = "value",
    }
    DeviceLaunch = "CUDA_LAUNCH_PARAMS" [56] {
        _function: u64 = "function",
        _dimensions: [u32; 7] = "gridDimX",
        stream: u64 = "hStream",
        _arguments: u64 = "kernelParams",
    }
    RuntimeLaunchConfig = "cudaLaunchConfig_t" {
        grid: [u32; 3] = "gridDim",
        block: [u32; 3] = "blockDim",
        shared_bytes: u64 = "dynamicSmemBytes",
        stream: u64 = "stream",
        attributes: u64 = "attrs",
        attribute_count: u32 = "numAttrs",
    }
    ChannelBits = "struct cudaChannelFormatDesc" {
        bits: [u32; 4] = "x",
    }
    PitchedPointer = "struct cudaPitchedPtr" [32] {
        address: u64 = "ptr",
        pitch: u64 = "pitch",
        _width: u64 = "xsize",
        rows: u64 = "ysize",
    }
    RuntimeSide3d = "struct cudaMemcpy3DParms" {
        array: u64 = "srcArray",
        origin: [u64; 3] = "srcPos",
        pointer: PitchedPointer = "srcPtr",
    }
    RuntimeCopy3d = "struct cudaMemcpy3DParms" {
        source: RuntimeSide3d = "srcArray",
        target: RuntimeSide3d = "dstArray",
        extent: [u64; 3] = "extent",
        kind: u32 = "kind",
    }
    RuntimePeerCopy3d = "struct cudaMemcpy3DPeerParms" {
        source: RuntimeSide3d = "srcArray",
        source_device: u32 = "srcDevice",
        target: RuntimeSide3d = "dstArray",
        target_device: u32 = "dstDevice",
        extent: [u64; 3] = "extent",
    }
}

constants! {
    SUCCESS: u32 = 0, "CUDA_SUCCESS";
    INVALID_VALUE: u32 = 1, "CUDA_ERROR_INVALID_VALUE";

    CONTEXT_SYNC_MEMOPS: u32 = 0x80, "CU_CTX_SYNC_MEMOPS";
    STREAM_LEGACY: u64 = 1, "CU_STREAM_LEGACY";
    STREAM_PER_THREAD: u64 = 2, "CU_STREAM_PER_THREAD";
    STREAM_NON_BLOCKING: u32 = 1, "CU_STREAM_NON_BLOCKING";
    CAPTURE_RELAXED: u32 = 2, "CU_STREAM_CAPTURE_MODE_RELAXED";
    EVENT_INTERPROCESS: u32 = 4, "CU_EVENT_INTERPROCESS";

    ATTACH_GLOBAL: u32 = 1, "CU_MEM_ATTACH_GLOBAL";
    ATTACH_HOST: u32 = 2, "CU_MEM_ATTACH_HOST";
    ATTACH_SINGLE: u32 = 4, "CU_MEM_ATTACH_SINGLE";
    ALLOCATION_PINNED: u32 = 1, "CU_MEM_ALLOCATION_TYPE_PINNED";
    ACCESS_NONE: u32 = 0, "CU_MEM_ACCESS_FLAGS_PROT_NONE";
    ACCESS_READ_WRITE: u32 = 3, "CU_MEM_ACCESS_FLAGS_PROT_READWRITE";
    LOCATION_DEVICE: u32 = 1, "CU_MEM_LOCATION_TYPE_DEVICE";
    DEVICE_CPU: i32 = -1, "CU_DEVICE_CPU";
    ADVISE_SET_PREFERRED_LOCATION: u32 = 3, "CU_MEM_ADVISE_SET_PREFERRED_LOCATION";
    ADVISE_SET_ACCESSED_BY: u32 = 5, "CU_MEM_ADVISE_SET_ACCESSED_BY";
    ADVISE_UNSET_ACCESSED_BY: u32 = 6, "CU_MEM_ADVISE_UNSET_ACCESSED_BY";
    REGISTER_MAPPED: u32 = 2, "CU_MEMHOSTREGISTER_DEVICEMAP";
    REGISTER_IO: u32 = 4, "CU_MEMHOSTREGISTER_IOMEMORY";
    REGISTER_READ_ONLY: u32 = 8, "CU_MEMHOSTREGISTER_READ_ONLY";

    MEMORY_HOST: u32 = 1, "CU_MEMORYTYPE_HOST";
    MEMORY_DEVICE: u32 = 2, "CU_MEMORYTYPE_DEVICE";
    MEMORY_ARRAY: u32 = 3, "CU_MEMORYTYPE_ARRAY";
    MEMORY_UNIFIED: u32 = 4, "CU_MEMORYTYPE_UNIFIED";
    OPERAND_POINTER: u32 = 1, "CU_MEMCPY_OPERAND_TYPE_POINTER";
    OPERAND_ARRAY: u32 = 2, "CU_MEMCPY_OPERAND_TYPE_ARRAY";
    SOURCE_READ_DURING_CALL: u32 = 2, "CU_MEMCPY_SRC_ACCESS_ORDER_DURING_API_CALL";
    HOST_TO_HOST: u32 = 0, "cudaMemcpyHostToHost";
    HOST_TO_DEVICE: u32 = 1, "cudaMemcpyHostToDevice";
    DEVICE_TO_HOST: u32 = 2, "cudaMemcpyDeviceToHost";
    DEVICE_TO_DEVICE: u32 = 3, "cudaMemcpyDeviceToDevice";

    FORMAT_U8: u32 = 0x01, "CU_AD_FORMAT_UNSIGNED_INT8";
    FORMAT_U16: u32 = 0x02, "CU_AD_FORMAT_UNSIGNED_INT16";
    FORMAT_U32: u32 = 0x03, "CU_AD_FORMAT_UNSIGNED_INT32";
    FORMAT_I8: u32 = 0x08, "CU_AD_FORMAT_SIGNED_INT8";
    FORMAT_I16: u32 = 0x09, "CU_AD_FORMAT_SIGNED_INT16";
    FORMAT_I32: u32 = 0x0a, "CU_AD_FORMAT_SIGNED_INT32";
    FORMAT_HALF: u32 = 0x10, "CU_AD_FORMAT_HALF";
    FORMAT_FLOAT: u32 = 0x20, "CU_AD_FORMAT_FLOAT";

    EXTRA_END: u64 = 0, "CU_LAUNCH_PARAM_END_AS_INT";
    EXTRA_BUFFER: u64 = 1, "CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT";
    EXTRA_BUFFER_SIZE: u64 = 2, "CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT";
    LAUNCH_CLUSTER: u32 = 4, "CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION";
    LAUNCH_ALLOWS_OVERLAP: u32 = 6, "CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION";
    LAUNCH_PROGRAMMATIC_EVENT: u32 = 7, "CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_EVENT";
    LAUNCH_COMPLETION_EVENT: u32 = 12, "CU_LAUNCH_ATTRIBUTE_LAUNCH_COMPLETION_EVENT";

    KERNEL_MAX_THREADS: u32 = 0, "CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK";
    KERNEL_STATIC_SHARED: u32 = 1, "CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES";
    KERNEL_REGISTERS: u32 = 4, "CU_FUNC_ATTRIBUTE_NUM_REGS";
    KERNEL_MAX_DYNAMIC_SHARED: u32 = 8, "CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES";

    POINTER_CONTEXT: u32 = 1, "CU_POINTER_ATTRIBUTE_CONTEXT";
    POINTER_MEMORY_TYPE: u32 = 2, "CU_POINTER_ATTRIBUTE_MEMORY_TYPE";
    POINTER_SYNC_MEMOPS: u32 = 6, "CU_POINTER_ATTRIBUTE_SYNC_MEMOPS";
    POINTER_IS_MANAGED: u32 = 8, "CU_POINTER_ATTRIBUTE_IS_MANAGED";
    POINTER_RANGE_START: u32 = 11, "CU_POINTER_ATTRIBUTE_RANGE_START_ADDR";
    POINTER_RANGE_SIZE: u32 = 12, "CU_POINTER_ATTRIBUTE_RANGE_SIZE";

    DEVICE_MAX_THREADS: u32 = 1, "CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK";
    DEVICE_MAX_BLOCK_X: u32 = 2, "CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X";
    DEVICE_MAX_BLOCK_Y: u32 = 3, "CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y";
    DEVICE_MAX_BLOCK_Z: u32 = 4, "CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z";
    DEVICE_MAX_GRID_X: u32 = 5, "CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X";
    DEVICE_MAX_GRID_Y: u32 = 6, "CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y";
    DEVICE_MAX_GRID_Z: u32 = 7, "CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z";
    DEVICE_SHARED_DEFAULT: u32 = 8, "CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK";
    DEVICE_MAX_REGISTERS: u32 = 12, "CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK";
    DEVICE_MAJOR: u32 = 75, "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR";
    DEVICE_MINOR: u32 = 76, "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR";
    DEVICE_PAGEABLE_ACCESS: u32 = 88, "CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS";
    DEVICE_CONCURRENT_MANAGED: u32 = 89, "CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS";
    DEVICE_SHARED_OPT_IN: u32 = 97, "CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN";
    DEVICE_MAPS_FOR_RDMA: u32 = 110, "CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED";
}

impl Location {
    pub const fn of(device: u32) -> Self {
        Self { kind: LOCATION_DEVICE, id: device.cast_signed() }
    }

    /// `None` for every kind of host location.
    pub fn device(self) -> Option<i32> {
        (self.kind == LOCATION_DEVICE).then_some(self.id)
    }
}

impl Array3d {
    /// `None` for the compressed, packed and planar formats.
    pub fn element_bytes(&self) -> Option<u64> {
        let channel_bytes = match self.format {
            FORMAT_U8 | FORMAT_I8 => 1,
            FORMAT_U16 | FORMAT_I16 | FORMAT_HALF => 2,
            FORMAT_U32 | FORMAT_I32 | FORMAT_FLOAT => 4,
            _ => return None,
        };
        Some(channel_bytes * u64::from(self.channels))
    }
}
